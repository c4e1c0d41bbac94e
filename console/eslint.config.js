import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["test-results"] },
  js.configs.recommended,
  {
    rules: {
      eqeqeq: "error",
      "no-shadow": "error",
      "no-var": "error",
      "prefer-const": ["error", { destructuring: "all" }],
    },
  },
  { ignores: ["src/**"], languageOptions: { globals: globals.node } },
  { files: ["src/**", "tests/*.spec.js"], languageOptions: { globals: globals.browser } },
];

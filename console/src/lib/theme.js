// Light or dark: as the system says, until the user chooses.

const CHOICE = "leveret.theme";

export function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem(CHOICE) ?? "";
}

/** Choosing what the system says goes back to following it. */
export function switchTheme() {
  if (localStorage.getItem(CHOICE)) localStorage.removeItem(CHOICE);
  else localStorage.setItem(CHOICE, matchMedia("(prefers-color-scheme: dark)").matches ? "light" : "dark");
  applyTheme();
}

// Binding and unbinding.

import { call } from "../lib/api.js";
import { confirmLoss, openForm } from "../ui/dialog.js";
import { input, nameField, selectField, sideBySide, textField, vhostField } from "../ui/fields.js";
import { pairsField } from "../ui/pairs.js";
import { code, strong } from "../ui/parts.js";

/** @import { Binding } from "../lib/types.js" */

/** @param {Record<"vhost" | "source" | "destination_type" | "destination", string>} ends */
function between({ vhost, source, destination_type, destination }) {
  return ["bindings", vhost, "e", source, destination_type[0], destination];
}

/** @param {Partial<Binding>} known */
export function createBinding(known) {
  const settings = pairsField("Arguments", {
    presets: [{ label: "Match headers", name: "x-match", kind: "text", example: "all or any" }],
  });
  openForm({
    title: "Add a binding",
    fields: [
      known.vhost ? input("vhost", { type: "hidden", value: known.vhost }) : vhostField(),
      nameField("From exchange", "source", ({ vhost }) => ["exchanges", vhost], {
        required: true,
        value: known.source,
      }),
      sideBySide(
        selectField(
          "To",
          "destination_type",
          [
            ["queue", "A queue"],
            ["exchange", "An exchange"],
          ],
          known.destination_type,
        ),
        nameField("Destination", "destination", (values) => [`${values.destination_type}s`, values.vhost], {
          required: true,
          value: known.destination,
          autofocus: !!known.source,
        }),
      ),
      textField("Routing key", "routing_key", {}, "On a topic exchange, * stands for one word and # for any number."),
      settings.element,
    ],
    submit: "Bind",
    async action({ vhost, source, destination_type, destination, routing_key }) {
      const body = { routing_key, arguments: settings.read() };
      await call("POST", between({ vhost, source, destination_type, destination }), { body });
      return `Bound ${destination} to ${source}.`;
    },
  });
}

/** @param {Binding} binding */
export function unbind(binding) {
  const { source, destination, routing_key, properties_key } = binding;
  confirmLoss(
    "Remove this binding?",
    "Unbind",
    () => [
      strong(source),
      " will stop routing ",
      code(routing_key),
      " to ",
      strong(destination),
      ". No message that has been routed is affected.",
    ],
    async () => {
      await call("DELETE", [...between(binding), properties_key]);
      return `Unbound ${destination} from ${source}.`;
    },
  );
}

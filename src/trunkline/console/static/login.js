import { signIn } from "./api.js";
import { h } from "./dom.js";
import { field, form, input } from "./widgets.js";

export function loginPage(complaint, signedIn) {
  const name = input("RootManageSharedAccessKey", { autocomplete: "username" });
  const secret = input("", {
    name: "secret",
    type: "password",
    required: true,
    autocomplete: "current-password",
  });
  const fields = [
    field("Key name", name),
    field("Key", secret, "Or paste a whole connection string, or a token."),
  ];
  const signInForm = form(fields, h("button.primary", "Sign in"), async () => {
    await signIn({ name: name.value, secret: secret.value });
    await signedIn();
  });
  signInForm.querySelector(".failure").textContent = complaint ?? "";
  return h(
    "main.login",
    h(".brand", h("img", { src: "icon.svg", alt: "" }), h("h1", "Trunkline")),
    h(".card", signInForm),
    h("p.muted", "Or run ", h("code", "trunkline console"), " for a link that signs you in."),
  );
}

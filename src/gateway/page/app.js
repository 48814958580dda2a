import { makeDialogsClosable } from "./forms.js";
import { drawIcons } from "./icons.js";
import { signIn } from "./sign-in.js";
import { takeTokenFromAddress, token } from "./token.js";
import { Workspace } from "./workspace.js";

takeTokenFromAddress();
// A link with a token, opened in a tab that shows the page already, loads nothing by itself.
addEventListener("hashchange", () => takeTokenFromAddress() && location.reload());
drawIcons();
makeDialogsClosable();
if (!token()) await signIn();
new Workspace().show();

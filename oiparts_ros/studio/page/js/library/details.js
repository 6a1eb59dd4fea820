// The dialog of one taught object: rename it or its parts, and list and remove its views.

import { sendNodeRequest } from "../api.js";
import { $, capitalizeSentence, cloneTemplate, formatCount } from "../dom.js";
import { nodeState } from "../node-state.js";
import { promptAndRename, removeView, restoreObject } from "./actions.js";

const dialog = $("object-dialog");
let partIds = []; // identify the object, because they survive a rename

export function showObjectDetails(object) {
  partIds = object.parts.map(({ id }) => id);
  $("object-views").replaceChildren();
  $("object-error").textContent = "";
  dialog.showModal();
  renderDetails().catch(showDialogError);
}

function findDisplayedObject() {
  return nodeState.objects.find(({ parts }) => parts.some(({ id }) => partIds.includes(id)));
}

async function renderDetails() {
  const object = findDisplayedObject();
  if (!object || !nodeState.hasLibrary) return dialog.close();
  const { name } = object;
  $("object-title").textContent = name;
  bindAction($("rename-object"), () => promptAndRename(name));
  bindAction($("restore-views"), () => restoreObject(name));
  $("restore-views").hidden = !nodeState.restorableNames.includes(name);
  $("object-parts").replaceChildren(...object.parts.map((part) => createPartButton(name, part)));

  const views = await sendNodeRequest("GET", "objects/views", { query: { name } });
  if (object !== findDisplayedObject()) return; // a later call renders the current views
  $("object-views").replaceChildren(...views.map((_, index) => createViewItem(name, views, index)));
}

function createPartButton(objectName, part) {
  const { renameButton, name } = cloneTemplate("taught-part");
  name.textContent = part.name;
  renameButton.style.setProperty("--color", nodeState.palette[part.id]);
  renameButton.title = renameButton.ariaLabel = `Rename ${part.name}`;
  bindAction(renameButton, () => promptAndRename(objectName, part.name));
  return renameButton;
}

function createViewItem(objectName, views, index) {
  const { item, thumbnail, caption, removeButton } = cloneTemplate("taught-view");
  const view = views[index];
  item.classList.toggle("negative", view.is_negative);
  thumbnail.src = view.thumbnail;
  thumbnail.title = view.parts.join(", ");
  caption.textContent = `${index + 1} · ${view.is_negative ? "Negative" : formatCount(view.parts.length, "part")}`;
  removeButton.title = removeButton.ariaLabel = `Remove view ${index + 1}`;
  bindAction(removeButton, () => removeView(objectName, view.view_id));
  // An object needs one labeled view.
  removeButton.disabled ||= views.every((other) => other === view || other.is_negative) && !view.is_negative;
  return item;
}

/** Errors appear in the dialog, because a modal dialog covers the notifications. */
function bindAction(button, action) {
  button.disabled = !nodeState.isWritable;
  button.onclick = () => {
    $("object-error").textContent = "";
    action().catch(showDialogError);
  };
}

function showDialogError(error) {
  $("object-error").textContent = capitalizeSentence(error.message);
}

nodeState.addEventListener("change", () => dialog.open && renderDetails().catch(showDialogError));

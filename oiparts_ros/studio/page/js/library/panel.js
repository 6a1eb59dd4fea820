// The library panel: one card per taught object, and the buttons to restore and import objects.

import { sendNodeRequest } from "../api.js";
import { showDialog, showError } from "../dialogs.js";
import { $, bindFileInput, cloneTemplate, createElement, formatCount } from "../dom.js";
import { nodeState } from "../node-state.js";
import { deleteObject, restoreObject } from "./actions.js";
import { showObjectDetails } from "./details.js";
import { importObjects } from "./import.js";

const OBJECT_URL_LIFETIME_MS = 60_000;

export function renderLibrary() {
  const focusedLabel = $("library").contains(document.activeElement) && document.activeElement.ariaLabel;
  $("library").replaceChildren(...nodeState.objects.map(createObjectCard));
  [...$("library").querySelectorAll("[aria-label]")].find(({ ariaLabel }) => ariaLabel === focusedLabel)?.focus();
  renderPanelStatus();
}

function renderPanelStatus() {
  $("import").disabled = !nodeState.isWritable;
  $("restore").disabled = !nodeState.isWritable || !nodeState.restorableNames.length;
  $("library").dataset.empty = getEmptyText();
}

function getEmptyText() {
  if (!nodeState.isConnected) return "The node cannot be reached, so its objects are unknown.";
  if (!nodeState.hasLibrary) return "The node has not loaded its library.";
  return `Nothing is taught yet.${nodeState.isReadOnly ? "" : " Freeze a frame, or import an .oiparts file."}`;
}

function createObjectCard(object) {
  const elements = cloneTemplate("card");
  const { activeCheckbox, detailsButton, exportButton, deleteButton } = elements;
  const { activeObjects, isWritable } = nodeState;
  elements.thumbnail.src = object.thumbnail;
  elements.name.title = elements.name.textContent = object.name;
  elements.summary.textContent = `${formatCount(object.parts.length, "part")} · ${formatCount(object.views, "view")}`;

  activeCheckbox.ariaLabel = `Detect ${object.name}`;
  activeCheckbox.checked = activeObjects.includes(object);
  const isOnlyActive = activeCheckbox.checked && activeObjects.length === 1; // an empty list would mean all
  activeCheckbox.disabled = !isWritable || isOnlyActive;
  activeCheckbox.onchange = () => submitActiveObjects().catch(showError);
  elements.activeLabel.title = isOnlyActive ? "At least one object is active" : "Only active objects are reported";

  detailsButton.ariaLabel = `Details of ${object.name}`;
  detailsButton.disabled = !nodeState.hasLibrary;
  detailsButton.onclick = () => showObjectDetails(object);
  exportButton.ariaLabel = `Export ${object.name}`;
  exportButton.onclick = () => exportObject(object).catch(showError);
  deleteButton.title = deleteButton.ariaLabel = `Delete ${object.name}`;
  deleteButton.onclick = () => deleteObject(object).then(() => $("import").focus(), showError);
  exportButton.disabled = deleteButton.disabled = !isWritable;
  return elements.card;
}

/** With every card checked, sends an empty list, so that objects taught later are active too. */
function submitActiveObjects() {
  const checkboxes = $("library").querySelectorAll("input");
  const names = nodeState.objects.filter((_, index) => checkboxes[index].checked).map(({ name }) => name);
  return nodeState.setParameters({ active_objects: names.length === checkboxes.length ? [] : names });
}

async function exportObject({ name, file }) {
  const href = URL.createObjectURL(await sendNodeRequest("GET", "objects/file", { query: { name } }));
  createElement("a", { href, download: file }).click();
  setTimeout(() => URL.revokeObjectURL(href), OBJECT_URL_LIFETIME_MS);
}

async function promptAndRestore() {
  const namesByChoice = new Map(nodeState.restorableNames.map((name) => [`Restore “${name}”`, name]));
  const { choice } = await showDialog({
    title: "Restore an object",
    text: "This undoes its last deletion, replacement or removal of a view.",
    choices: Object.fromEntries([...namesByChoice.keys()].map((text) => [text, ""])),
  });
  if (choice) await restoreObject(namesByChoice.get(choice));
}

$("restore").onclick = () => promptAndRestore().catch(showError);
bindFileInput($("import"), $("import-files"), (files) => importObjects(files).catch(showError));
nodeState.addEventListener("status", renderPanelStatus);

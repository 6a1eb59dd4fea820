// The editor view: opens a snapshot, renders its annotation, and teaches the result.

import { Snapshot, unpackLabels } from "../api.js";
import { clearNotifications, showDialog, showError } from "../dialogs.js";
import { $, setText } from "../dom.js";
import { confirmReplacement } from "../library/actions.js";
import { updateStream } from "../live.js";
import { nodeState } from "../node-state.js";
import { registerShortcut } from "../shortcuts.js";
import { AnnotationDocument, createState, remapLabels, removePart } from "./annotation.js";
import { CanvasController } from "./canvas.js";
import { bindToolbar, focusPartName, renderPartList, renderToolbar } from "./controls.js";
import { confirmNewParts, showTeachResult } from "./teaching.js";

const canvas = $("editor-canvas");
const nameInput = $("object-name");
let controller = null; // null while the editor is closed
let preparingSnapshot = null; // the snapshot whose embedding the node is computing
let isTeaching = false;
let objectWithOfferedParts;

/**
 * Opens the server's response to a freeze or an upload; it has `parts` and `labels` if an annotation file was
 * uploaded. With a taught `object`, the editor starts from the node's prediction for it.
 */
export async function openEditor({ snapshot: key, parts, labels }, object) {
  const snapshot = await Snapshot.load(key);
  let initialLabels;
  if (labels) initialLabels = { parts, labels: await unpackLabels(labels) };
  if (object) initialLabels = await snapshot.predictLabels(object.name);

  const annotation = new AnnotationDocument(snapshot, createState(snapshot, initialLabels));
  annotation.addEventListener("change", renderEditor);
  controller = new CanvasController(canvas, annotation);
  bindToolbar(controller, renderEditor);
  nameInput.value = object?.name ?? "";
  $("add").checked = true;
  switchView();
  (object ? canvas : nameInput).focus();
  prepareSnapshot(snapshot);
}

async function prepareSnapshot(snapshot) {
  preparingSnapshot = snapshot;
  renderEditor();
  await snapshot.prepareImage().catch(() => {}); // a click reports the same error, and the brush needs no model
  if (preparingSnapshot === snapshot) preparingSnapshot = null;
  renderEditor();
}

async function confirmAndCloseEditor() {
  const dialog = { title: "Discard these labels?", text: "They have not been taught.", choices: { Discard: "danger" } };
  if (!controller?.annotation.hasChanges || (await showDialog(dialog)).choice) closeEditor();
}

function closeEditor() {
  controller = null;
  switchView();
}

function switchView() {
  $("editor").hidden = !controller;
  $("live").hidden = Boolean(controller);
  clearNotifications();
  updateStream();
}

function renderEditor() {
  if (!controller) return;
  const { state, pendingGestures } = controller.annotation;
  const taughtObject = nodeState.findObject(nameInput.value);
  const colors = assignPartColors(state.parts, taughtObject);
  if (!state.parts.includes(controller.selectedPart)) controller.selectedPart = state.parts[0];
  controller.requestRedraw(colors);
  renderPartList(controller, colors, partHandlers);
  renderToolbar(controller);

  $("teach-mode").hidden = !taughtObject;
  setText($("add-text"), taughtObject ? `Add this as view ${taughtObject.views + 1}` : "");
  setText($("teach-text"), taughtObject ? ($("add").checked ? "Add view" : "Replace") : "Teach");
  $("teach").disabled = isTeaching || nodeState.isReadOnly;
  $("close-editor").disabled = isTeaching;
  renderKnownParts(taughtObject);
  const activity =
    (isTeaching && "Teaching") ||
    (state.hasPendingClicks && "Clicks are kept until the node is back") ||
    (preparingSnapshot && "Getting ready for clicks");
  setText($("progress"), activity || "Frozen");
  $("progress").classList.toggle("busy", Boolean(activity || pendingGestures.length));
}

/** Offers the parts of `taughtObject` in the name inputs. Replacing the options would close an open list. */
function renderKnownParts(taughtObject) {
  if (taughtObject === objectWithOfferedParts) return;
  objectWithOfferedParts = taughtObject;
  $("part-names").replaceChildren(...(taughtObject?.parts ?? []).map(({ name }) => new Option(name, name)));
}

/** Maps each part's label value to the color that it has, or will have once taught, in the live overlay. */
function assignPartColors(parts, taughtObject) {
  const { objects, palette } = nodeState;
  let highestId = Math.max(0, ...objects.flatMap((object) => object.parts.map(({ id }) => id)));
  const colors = new Map();
  for (const { value, name } of parts) {
    const id = taughtObject?.parts.find((part) => part.name === name.trim())?.id ?? ++highestId;
    colors.set(value, palette[id % palette.length] ?? "#ffffff");
  }
  return colors;
}

const partHandlers = {
  onSelect(part) {
    controller.selectedPart = part ?? controller.selectedPart;
    renderEditor();
  },
  onRename(part, name) {
    part.name = name;
    renderEditor();
  },
  onRemove(part) {
    controller.annotation.applyEdit((state) => (state.parts.length > 1 ? removePart(state, part) : {}));
    $("add-part").focus();
  },
};

async function addPart() {
  focusPartName(controller.annotation.addPart());
}

function loadPrediction() {
  const { annotation } = controller;
  const { snapshot } = annotation;
  const { name } = nodeState.findObject(nameInput.value);
  return annotation.applyEdit(async () => createState(snapshot, await snapshot.predictLabels(name)));
}

async function teachObject() {
  const { annotation } = controller;
  isTeaching = true;
  renderEditor();
  try {
    await annotation.applyPendingClicks();
    const request = buildTeachRequest(annotation);
    const taughtObject = nodeState.findObject(request.name);
    if (request.replace && !(await confirmReplacement(taughtObject))) return;
    if (request.add) request.parts = await confirmNewParts(taughtObject, request.parts);
    if (!request.parts) return;
    const response = await nodeState.awaitChange(annotation.snapshot.teachObject(request));
    closeEditor();
    showTeachResult(request, response);
  } finally {
    isTeaching = false;
    renderEditor();
  }
}

/** Renumbers the parts from 1, and omits unnamed empty ones. If input is missing, focuses its control and throws. */
function buildTeachRequest({ state, labels, areas }) {
  const name = nameInput.value.trim();
  if (!name) {
    nameInput.focus();
    throw new Error("name the object first");
  }
  if (!state.parts.some(({ value }) => areas[value])) {
    canvas.focus();
    throw new Error("no part is labeled yet; click on one in the image");
  }
  const parts = state.parts.filter((part) => part.name.trim() || areas[part.value]);
  const unnamedPart = parts.find((part) => !part.name.trim());
  if (unnamedPart) {
    focusPartName(unnamedPart);
    throw new Error(`name part ${state.parts.indexOf(unnamedPart) + 1} first`);
  }
  const isTaught = Boolean(nodeState.findObject(name));
  return {
    name,
    parts: parts.map((part) => part.name),
    labels: remapLabels(labels, parts.map(({ value }, index) => [value, index + 1])),
    add: isTaught && $("add").checked,
    replace: isTaught && $("replace").checked,
  };
}

nameInput.oninput = $("add").onchange = $("replace").onchange = renderEditor;
$("add-part").onclick = () => addPart().catch(showError);
$("predict").onclick = () => loadPrediction().catch(showError);
$("teach").onclick = () => teachObject().catch(showError);
$("close-editor").onclick = confirmAndCloseEditor;
$("editor").onkeydown = ({ key, target, ctrlKey, metaKey, isComposing }) => {
  if (target.type !== "text" || ctrlKey || metaKey || isComposing || !["Enter", "Escape"].includes(key)) return;
  const { selectedPart } = controller;
  if (key === "Enter" && target === nameInput && !selectedPart.name) focusPartName(selectedPart);
  else canvas.focus();
};
for (let index = 0; index < 9; index++) {
  const selectPart = () => partHandlers.onSelect(controller.annotation.state.parts[index]);
  registerShortcut($("editor"), String(index + 1), selectPart);
}
new ResizeObserver(renderEditor).observe(canvas);
addEventListener("beforeunload", (event) => controller?.annotation.hasChanges && event.preventDefault());
nodeState.addEventListener("status", () => {
  const annotation = controller?.annotation;
  if (!nodeState.hasLibrary || !annotation?.state.hasPendingClicks || annotation.pendingGestures.length) return;
  annotation.applyPendingClicks().catch(showError);
});
nodeState.addEventListener("change", () => {
  $("object-names").replaceChildren(...nodeState.objects.map(({ name }) => new Option(name)));
  renderEditor();
});

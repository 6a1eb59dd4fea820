// The editor's part list and toolbar.

import { $, cloneTemplate, setText } from "../dom.js";
import { registerShortcut } from "../shortcuts.js";
import { getContrastColor } from "./rendering.js";

const ZOOM_STEP = 1.5;
const TOOL_HINTS = {
  include: "Click the middle of each part, then whatever is missing. A click on one part counts against the others.",
  exclude: "Click a false patch, or what does not belong to a part. A right click does the same.",
  brush: "Paint the chosen part. For fine work, zoom in with the wheel or two fingers.",
  erase: "Erased pixels are taught as background, like all that is left bare.",
};

const rowsByPart = new WeakMap(); // rows are reused, so that an input keeps the focus across renders

/** `handlers` is `{ onSelect(part), onRename(part, name), onRemove(part) }`. */
export function renderPartList({ annotation, selectedPart }, colors, handlers) {
  const { parts } = annotation.state;
  const rows = parts.map((part, index) => {
    if (!rowsByPart.has(part)) rowsByPart.set(part, createPartRow(part, handlers));
    const { row, selectButton, number, name, area, removeButton } = rowsByPart.get(part);
    const displayName = part.name || `part ${index + 1}`;
    const pixelCount = annotation.areas[part.value];
    row.ariaCurrent = selectButton.ariaPressed = String(part === selectedPart);
    row.style.setProperty("--color", colors.get(part.value));
    row.style.setProperty("--contrast-color", getContrastColor(colors.get(part.value)));
    setText(number, String(index + 1));
    setText(area, pixelCount ? `${pixelCount.toLocaleString("en")} px` : "");
    name.ariaLabel = `Name of part ${index + 1}`;
    selectButton.ariaLabel = `Label ${displayName}`;
    removeButton.title = removeButton.ariaLabel = `Remove ${displayName}`;
    removeButton.disabled = parts.length === 1;
    return row;
  });
  const list = $("parts");
  if (rows.length !== list.children.length || rows.some((row, index) => row !== list.children[index])) {
    list.replaceChildren(...rows);
  }
}

export function focusPartName(part) {
  rowsByPart.get(part).name.focus();
}

export function renderToolbar(controller) {
  for (const button of $("tools").children) button.ariaPressed = String(button.value === controller.tool);
  setText($("hint"), TOOL_HINTS[controller.tool]);
  $("brush-size").disabled = !controller.isPaintTool;
  $("brush-size").value = controller.brushSize;
  $("hide-labels").ariaPressed = String(controller.labelsHidden);
  $("undo").disabled = !controller.annotation.hasChanges;
  $("redo").disabled = !controller.annotation.redoStack.length;
}

/** Binds the toolbar and its shortcuts to `controller`. Calls `onChange` after a setting changes. */
export function bindToolbar(controller, onChange) {
  const createHandler = (update) => () => {
    update();
    onChange();
  };
  const stepBrushSize = (stepCount) => {
    $("brush-size").stepUp(stepCount);
    controller.brushSize = $("brush-size").valueAsNumber;
  };
  for (const button of $("tools").children) button.onclick = createHandler(() => (controller.tool = button.value));
  $("brush-size").oninput = createHandler(() => stepBrushSize(0));
  $("hide-labels").onclick = createHandler(() => (controller.labelsHidden = !controller.labelsHidden));
  $("fit").onclick = createHandler(() => controller.viewport.fitImage());
  $("undo").onclick = () => controller.annotation.undo();
  $("redo").onclick = () => controller.annotation.redo();
  registerShortcut($("editor"), "[", createHandler(() => stepBrushSize(-1)));
  registerShortcut($("editor"), "]", createHandler(() => stepBrushSize(1)));
  for (const key of "+=") registerShortcut($("editor"), key, () => controller.zoomAtCursor(ZOOM_STEP));
  registerShortcut($("editor"), "-", () => controller.zoomAtCursor(1 / ZOOM_STEP));
}

function createPartRow(part, { onSelect, onRename, onRemove }) {
  const elements = cloneTemplate("part");
  elements.name.value = part.name;
  elements.name.oninput = () => onRename(part, elements.name.value);
  elements.name.onfocus = elements.selectButton.onclick = elements.area.onclick = () => onSelect(part);
  elements.removeButton.onclick = () => onRemove(part);
  return elements;
}

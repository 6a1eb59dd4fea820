// The entry point: connects the live view to the editor, and starts polling the node.

import { sendRequest } from "./api.js";
import { showError } from "./dialogs.js";
import { $ } from "./dom.js";
import { openEditor } from "./editor/editor.js";
import { importObjects } from "./library/import.js";
import { renderLibrary } from "./library/panel.js";
import { getCurrentFrame, pauseStream, renderDiagnostics, renderLegend } from "./live.js";
import { nodeState } from "./node-state.js";
import { toggleRejection } from "./rejection.js";
import { registerShortcut } from "./shortcuts.js";
import { showUploadDialog } from "./upload.js";

/** Opens the displayed frame in the editor. With an `object`, starts from the node's prediction for it. */
function freezeFrame(object) {
  if (!nodeState.isWritable) return;
  pauseStream(object ? "Finding the parts in this frame" : "Freezing", ({ key }) =>
    sendRequest("POST", `frames/${key}/freeze`)
      .then((response) => openEditor(response, object))
      .catch(showError),
  );
}

/** Returns the object with the largest detected part, or else the first object. */
function findDominantObject() {
  const [largestPart] = (getCurrentFrame()?.parts ?? []).toSorted((a, b) => b.area - a.area);
  const { objects } = nodeState;
  return objects.find(({ parts }) => parts.some(({ id }) => id === largestPart?.id)) ?? objects[0];
}

$("freeze").onclick = () => freezeFrame();
$("reject").onclick = toggleRejection;
$("open").onclick = () => showUploadDialog();
registerShortcut($("live"), "x", () => freezeFrame(findDominantObject()));

addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  const files = [...event.dataTransfer.files];
  if (!files.length) return;
  event.preventDefault();
  if (nodeState.isReadOnly) return;
  if (files.every(({ name }) => /\.oiparts$/i.test(name))) importObjects(files).catch(showError);
  else if (!$("live").hidden) showUploadDialog(files);
});

$("min-evidence").oninput = ({ target }) => ($("min-evidence-value").value = target.valueAsNumber.toFixed(2));
$("min-evidence").onchange = ({ target }) =>
  nodeState.setParameters({ min_evidence: target.valueAsNumber }).catch(showError);

nodeState.addEventListener("status", renderDiagnostics);
nodeState.addEventListener("change", () => {
  const { isReadOnly, isWritable, minEvidence } = nodeState;
  $("read-only").hidden = !isReadOnly;
  $("open").disabled = isReadOnly;
  Object.assign($("min-evidence"), { value: minEvidence, disabled: !isWritable || minEvidence === null });
  $("min-evidence-value").value = minEvidence?.toFixed(2) ?? "";
  renderLibrary();
  renderLegend(freezeFrame);
});
nodeState.startPolling();

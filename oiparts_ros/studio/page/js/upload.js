// The upload dialog: selects an image and its annotation files, and opens them in the editor.

import { encodeBase64, sendRequest } from "./api.js";
import { $, bindFileInput, capitalizeSentence, createElement } from "./dom.js";
import { openEditor } from "./editor/editor.js";

const MAX_UPLOAD_MIB = 256;

const selectedFiles = new Map(); // by path

/** Opens the dialog if it is closed, and adds `files` to its selection. */
export function showUploadDialog(files = []) {
  if (!$("upload-dialog").open) {
    selectedFiles.clear();
    $("upload-form").reset();
    $("upload-dialog").showModal();
  }
  for (const file of files) {
    if (!file.name.startsWith(".")) selectedFiles.set(file.webkitRelativePath || file.name, file);
  }
  renderSelectedFiles();
  if (selectedFiles.size) $("upload-submit").focus();
}

function renderSelectedFiles() {
  $("upload-error").textContent = "";
  $("upload-submit").disabled = !selectedFiles.size;
  $("selected-files").replaceChildren(...[...selectedFiles].map(createFileItem));
  const images = [...selectedFiles.values()].filter(({ type }) => type.startsWith("image/"));
  $("image-names").replaceChildren(...images.map(({ name }) => new Option(name)));
}

function createFileItem([path, { name }]) {
  const onclick = () => {
    selectedFiles.delete(path);
    renderSelectedFiles();
    $("choose-files").focus();
  };
  const item = createElement("li");
  item.append(createElement("button", { type: "button", textContent: name, ariaLabel: `Remove ${name}`, onclick }));
  return item;
}

async function uploadFiles() {
  const totalBytes = [...selectedFiles.values()].reduce((sum, { size }) => sum + size, 0);
  if (totalBytes > MAX_UPLOAD_MIB << 20) {
    throw new Error(`the files exceed the limit of ${MAX_UPLOAD_MIB} MiB; choose one image and its labels`);
  }
  const entries = await Promise.all([...selectedFiles].map(async ([path, file]) => [path, await encodeBase64(file)]));
  const json = {
    files: Object.fromEntries(entries),
    parts: $("file-parts").value.split(",").map((part) => part.trim()).filter(Boolean),
    image_name: $("file-image").value.trim(),
  };
  const response = await sendRequest("POST", "snapshots", { json });
  if (!$("upload-dialog").open) return; // canceled during the upload
  $("upload-dialog").close();
  await openEditor(response);
}

$("upload-form").onsubmit = async (event) => {
  event.preventDefault();
  $("upload-submit").disabled = true;
  await uploadFiles().catch((error) => ($("upload-error").textContent = capitalizeSentence(error.message)));
  $("upload-submit").disabled = false;
};
$("upload-cancel").onclick = () => $("upload-dialog").close();
bindFileInput($("choose-files"), $("files"), showUploadDialog);
bindFileInput($("choose-directory"), $("directory"), showUploadDialog);

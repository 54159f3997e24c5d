// Every page works without this. It adds the theme switch, dialogs, and updates in place.
"use strict";

const root = document.documentElement;
const byId = (id) => document.getElementById(id);

// Before the first paint, or the other theme would flash.
root.dataset.theme = localStorage.getItem("theme") ?? "";

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const other = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  root.dataset.theme = other === system ? "" : other;
  localStorage.setItem("theme", root.dataset.theme);
}

async function load(address) {
  const response = await fetch(address, { signal: AbortSignal.timeout(30_000) });
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

// Shows a link's question in the dialog. Any other answer is shown as the page that it is.
async function ask(link) {
  const prompt = (await load(link.href).catch(() => null))?.getElementById("prompt");
  if (!prompt) return location.assign(link.href);
  byId("dialog").replaceChildren(prompt);
  byId("dialog").showModal();
}

// A text belongs to the element after it, so that no element has to move and lose the focus.
function identity(node) {
  if (!node) return "";
  if (node.nodeType === Node.ELEMENT_NODE) return `${node.nodeName}#${node.id}`;
  return `before ${identity(node.nextElementSibling)}`;
}

// Changes only what differs, so that focus, typed text and opened details stay as they are.
function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const spare = Map.groupBy(old.childNodes, identity);
  const pairs = [...fresh.childNodes].map((node) => [spare.get(identity(node))?.shift(), node]);
  for (const node of [...spare.values()].flat()) node.remove();
  let next = old.firstChild;
  for (const [kept, node] of pairs) {
    if (kept) patch(kept, node);
    if (kept && kept === next) next = next.nextSibling;
    else old.insertBefore(kept ?? node, next);
  }
}

async function keepFresh() {
  for (let seconds; (seconds = Number(byId("main")?.dataset.refresh)); ) {
    await new Promise((resume) => setTimeout(resume, seconds * 1000));
    await new Promise(requestAnimationFrame); // A hidden tab waits here.
    const page = await load(location.href).catch(() => null);
    if (page?.querySelector("form[action$='/sign-in']")) return location.reload();
    const fresh = page?.getElementById("main");
    byId("lost").hidden = Boolean(fresh);
    if (!fresh) continue;
    patch(byId("main"), fresh);
    document.title = page.title;
  }
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[data-dialog]");
  if (event.target.closest("#theme")) switchTheme();
  else if (link && !event.ctrlKey && !event.metaKey && !event.shiftKey) {
    event.preventDefault();
    ask(link);
  } else if (event.target.closest("dialog [data-close]")) {
    event.preventDefault();
    byId("dialog").close();
  }
});

// A double click must not start two runs.
let submitted = -Infinity;
document.addEventListener("submit", (event) => {
  if (event.timeStamp - submitted < 2000) event.preventDefault();
  else submitted = event.timeStamp;
});

document.addEventListener("DOMContentLoaded", keepFresh);

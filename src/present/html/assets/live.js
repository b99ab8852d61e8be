// Keeps a served page up to date. Only the parts that have changed are replaced, and never under the reader's hand.

const POLL_MS = 1000;
const main = document.querySelector("main");
const indicator = document.querySelector("#live");

let pressed = false;
addEventListener("pointerdown", () => (pressed = true), true);
for (const name of ["pointerup", "pointercancel", "contextmenu", "blur"]) {
  addEventListener(name, () => (pressed = false));
}

// A part is known by its heading, or else by its class.
const nameOf = (part) => part.querySelector("h2")?.textContent ?? part.className;

function isSelected(part) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(part, true);
}

// Returns what stands for the old part from now on, or null if it must wait.
function renew(old, fresh) {
  const timeline = timelines.get(old.querySelector(".timeline"));
  if (timeline && fresh.querySelector(".timeline")) {
    timeline.update(fresh.querySelector(".timeline"));
    for (const notice of old.querySelectorAll(".notice")) notice.remove();
    old.append(...fresh.querySelectorAll(".notice"));
    return old;
  }
  if (old.outerHTML === fresh.outerHTML) return old;
  if (isSelected(old)) return null;
  old.replaceWith(fresh);
  return fresh;
}

// Returns whether all of it is now shown.
function show(page) {
  document.title = page.title;
  // The zoom of one run means nothing in another.
  const runOf = (root) => root.querySelector("[data-run]")?.dataset.run;
  if (runOf(page) !== runOf(main)) main.replaceChildren();
  // The page must not shrink meanwhile, or the browser would scroll.
  main.style.minHeight = `${main.offsetHeight}px`;
  const unclaimed = new Map([...main.children].map((part) => [nameOf(part), part]));
  let previous = null;
  let whole = true;
  for (const fresh of [...page.querySelector("main").children]) {
    const old = unclaimed.get(nameOf(fresh));
    unclaimed.delete(nameOf(fresh));
    if (!old) main.insertBefore(fresh, previous ? previous.nextSibling : main.firstChild);
    const shown = old ? renew(old, fresh) : fresh;
    whole &&= shown !== null;
    previous = shown ?? old;
  }
  for (const part of unclaimed.values()) part.remove();
  startTimelines();
  main.style.minHeight = "";
  return whole;
}

// The newer page, or null if there is none. Throws if the server has gone.
async function ask() {
  const response = await fetch(`${location.pathname}?shown=${indicator.dataset.edition}`);
  if (!response.ok) throw new Error(response.statusText);
  return response.status === 204 ? null : new DOMParser().parseFromString(await response.text(), "text/html");
}

async function poll() {
  try {
    if (document.hidden) return;
    const page = await ask().catch(() => undefined);
    const lost = page === undefined;
    if (lost !== indicator.classList.contains("lost")) indicator.textContent = lost ? "Not connected" : "Live";
    indicator.classList.toggle("lost", lost);
    if (page && !pressed && show(page)) indicator.dataset.edition = page.querySelector("#live").dataset.edition;
  } finally {
    setTimeout(poll, POLL_MS);
  }
}

setTimeout(poll, POLL_MS);

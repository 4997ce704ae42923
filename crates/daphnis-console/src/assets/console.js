// Keeps pages live, and shows the pages that ask first over the present one. Every page works without it.
"use strict";

const one = (selector, within = document) => within.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const parse = (text) => new DOMParser().parseFromString(text, "text/html");
// A form's own `id` may be hidden by a field of that name.
const keyOf = (node) => node.getAttribute?.("id") ?? "";

/** Changes `shown` into `fresh` in place, so that focus, selection, ticks and scrolling stay. */
function morph(shown, fresh) {
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    if (fresh.data.startsWith(shown.data)) shown.appendData(fresh.data.slice(shown.length));
    else shown.data = fresh.data;
    return;
  }
  if (shown.hasAttribute("data-keep") || shown.isEqualNode(fresh)) return;
  for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === shown.getAttribute(name)) continue;
    if (value === null) shown.removeAttribute(name);
    else shown.setAttribute(name, value);
  }
  const keys = new Set([...fresh.childNodes].map(keyOf));
  [...shown.childNodes].filter((node) => keyOf(node) && !keys.has(keyOf(node))).forEach((node) => node.remove());
  const keyed = new Map([...shown.childNodes].map((node) => [keyOf(node), node]));
  let place = shown.firstChild;
  for (const wanted of [...fresh.childNodes]) {
    const match = keyOf(wanted) ? keyed.get(keyOf(wanted)) : place && !keyOf(place) && place;
    if (match?.nodeName !== wanted.nodeName) {
      shown.insertBefore(wanted, place);
      continue;
    }
    // What stands before it is gone from the page, or comes later and is put back then.
    while (place !== match && place) [place] = [place.nextSibling, place.remove()];
    if (place) place = place.nextSibling;
    else shown.append(match);
    morph(match, wanted);
  }
  while (place) [place] = [place.nextSibling, place.remove()];
}

function show(page) {
  const isAtEnd = (log) => log.scrollHeight - log.scrollTop - log.clientHeight < 24;
  const read = all(".log").filter((log) => !isAtEnd(log));
  morph(document.body, page.body);
  all(".log").filter((log) => !read.includes(log)).forEach((log) => (log.scrollTop = log.scrollHeight));
  countTicks();
}

const pulse = one("#pulse");
// The server says something at least every 10 s, and gives up on a page after 20 s.
const SILENCE = 35_000;
let stream, watchdog, isPaused = false;

function report(state, reason) {
  pulse.hidden = false;
  pulse.dataset.state = state;
  pulse.textContent = pulse.dataset[state];
  one("#stale").hidden = state !== "lost";
  one("#stale span").textContent = reason ?? one("#stale span").dataset.lost;
}

function listen() {
  if (!pulse) return;
  stream?.close();
  clearTimeout(watchdog);
  // A browser has only six connections to a server, so a tab that nobody sees gives up its own.
  if (isPaused || document.hidden) return report("paused");
  const retry = (wait) => {
    clearTimeout(watchdog);
    watchdog = setTimeout(() => (report("lost"), listen()), wait);
  };
  const on = (name, act) => stream.addEventListener(name, (event) => (retry(SILENCE), act(JSON.parse(event.data))));
  stream = new EventSource(location.pathname + location.search);
  retry(SILENCE);
  on("page", (text) => (show(parse(text)), report("live")));
  on("same", () => report("live"));
  on("trouble", (reason) => report("lost", reason));
  on("over", () => (stream.close(), location.reload()));
  stream.onerror = () => (stream.close(), report("lost"), retry(2000));
}

async function ask(url, options) {
  const answer = await fetch(url, options).catch(() => null);
  const confirmation = answer && one(".confirmation", parse(await answer.text()));
  if (!confirmation) return false;
  const dialog = one("#dialog");
  dialog.replaceChildren(confirmation);
  dialog.showModal();
  return true;
}

function countTicks() {
  const ticked = one("#ticked");
  if (ticked) ticked.value = one("[name=all]:checked") ? "" : all("[name=job]:checked").length;
}

document.addEventListener("click", async (event) => {
  const { target } = event;
  all(".menu[open]").filter((menu) => !menu.contains(target) || target.closest("a")).forEach((menu) => (menu.open = false));
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  const [asker, leaver] = [target.closest("[data-ask]"), target.closest("[data-cancel], [data-back]")];
  if (target === pulse) {
    isPaused = !isPaused;
    listen();
  } else if (leaver?.closest("dialog")) {
    event.preventDefault();
    one("#dialog").close();
  } else if (leaver?.matches("[data-back]") && history.length > 1) {
    event.preventDefault();
    history.back();
  } else if (asker?.form) {
    event.preventDefault();
    const body = new URLSearchParams(new FormData(asker.form));
    if (!(await ask(asker.formAction, { method: "POST", body }))) asker.form.requestSubmit(asker);
  } else if (asker) {
    event.preventDefault();
    const url = asker.href;
    if (!(await ask(url))) location.href = url;
  }
});

document.addEventListener("change", ({ target }) => {
  if (target.id === "tick-all") all("[name=job]").forEach((box) => (box.checked = target.checked));
  // Whoever unticks a job does not mean all of them.
  if (target.matches("[name=job], #tick-all")) all("[name=all]").forEach((box) => (box.checked = false));
  if (target.name === "all") all("[name=job], #tick-all").forEach((box) => (box.checked = target.checked));
  if (target.matches(".filters select")) target.form.requestSubmit();
  countTicks();
});

// An impatient second click would send the order again.
document.addEventListener("submit", (event) => {
  if (!event.target.matches(".confirmation, .editor")) return;
  if (event.target.hasAttribute("aria-busy")) event.preventDefault();
  event.target.setAttribute("aria-busy", "true");
  setTimeout(() => event.target.removeAttribute("aria-busy"), 5000);
});

document.addEventListener("keydown", (event) => {
  const { target, key } = event;
  if (key === "Escape") all(".menu[open]").forEach((menu) => (menu.open = false));
  if (target.matches("input, textarea, select") || event.ctrlKey || event.metaKey || event.altKey) return;
  const step = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] }[key];
  let next = key === "/" && one("input[type=search]");
  if (step && target.closest(".strip")) {
    next = all("a", target.parentNode)[all("a", target.parentNode).indexOf(target) + step[1]];
  } else if (step && target.closest(".grid")) {
    const { cellIndex, parentNode: { rowIndex } } = target.closest("td, th");
    for (let far = 1, cell; !next && (cell = one(".grid").rows[rowIndex + far * step[0]]?.cells[cellIndex + far * step[1]]); far++) {
      next = one("a", cell);
    }
  }
  if (!next) return;
  event.preventDefault();
  next.focus();
});

const source = one(".source textarea");
if (source) {
  const number = () => {
    one(".source pre").textContent = source.value.split("\n").map((_, index) => index + 1).join("\n") + "\n\n\n";
    one(".source pre").scrollTop = source.scrollTop;
  };
  ["input", "scroll"].forEach((name) => source.addEventListener(name, number));
  number();
}

const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
if (zone && zone !== document.documentElement.dataset.zone) {
  fetch("/preferences", { method: "POST", body: new URLSearchParams({ zone }), redirect: "manual" }).then(listen, () => {});
}

all(".log").forEach((log) => (log.scrollTop = log.scrollHeight));
all(".from-end").forEach((box) => (box.scrollLeft = box.scrollWidth));
one("[aria-invalid]")?.focus();
setTimeout(() => one("#notice")?.replaceChildren(), 8000);
document.addEventListener("visibilitychange", listen);
addEventListener("pagehide", () => (stream?.close(), clearTimeout(watchdog)));
addEventListener("pageshow", () => (countTicks(), listen()));

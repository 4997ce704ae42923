// Keeps pages live, and shows the pages that ask first over the present one. Every page works without it.
"use strict";

const one = (selector, within = document) => within.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const parse = (text) => new DOMParser().parseFromString(text, "text/html");
// A form's own `id` may be hidden by a field of that name.
const keyOf = (node) => node.getAttribute?.("id") ?? "";
const inLanguage = (english, chinese) => (document.documentElement.lang === "en" ? english : chinese);

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** Keeps `value` for the later pages of this tab, or forgets it if it is null. Returns false if the browser refuses. */
function remember(key, value) {
  try {
    if (value === null) sessionStorage.removeItem(key);
    else sessionStorage.setItem(key, JSON.stringify(value));
    return true;
  } catch {
    return false;
  }
}

function recall(key) {
  try {
    return JSON.parse(sessionStorage.getItem(key));
  } catch {
    return null;
  }
}

/** Says what a control does. An update may reuse its element for another row, so the element itself says nothing. */
function purposeOf(control) {
  // The address of the next page moves with the list.
  if (control.closest(".pager")) return control.textContent;
  const attributes = ["id", "href", "formaction", "name"].map((name) => control.getAttribute(name));
  const value = control.matches("button, [type=checkbox]") ? control.value : "";
  return [control.nodeName, control.classList[0], value, ...attributes].join(" ");
}

/** Describes a control so that it can be found after an update, or on the next page. */
function spotOf(control) {
  const regions = [];
  for (let node = control.parentNode; node; node = node.parentNode) if (keyOf(node)) regions.push(keyOf(node));
  return { purpose: purposeOf(control), regions };
}

/** Focuses the control at `spot`. If it is gone, the focus goes to a place nearby where Enter gives no order. */
function focusOn(spot, options) {
  const isShown = (element) => element?.getClientRects().length > 0;
  const regions = spot.regions.map((id) => document.getElementById(id)).filter(isShown);
  for (const region of regions) {
    const same = all("a, button, input, select, textarea, summary, [tabindex]", region)
      .filter((control) => purposeOf(control) === spot.purpose)
      .map((control) => control.closest("details:not([open])")?.firstElementChild ?? control)
      .find(isShown);
    if (same) return same.focus(options);
  }
  const region = regions[0] ?? one("main");
  const near = one(region.matches("tr") ? "a.name" : "h1, h2", region) ?? region;
  if (!near.matches("a")) near.tabIndex = -1;
  near.focus({ preventScroll: true });
}

// These are the logs that somebody is reading, each with the newest version that had to be held back, if any.
const readLogs = new Map();

function isBeingRead(log) {
  const selection = getSelection();
  const isSelected = !selection.isCollapsed && selection.getRangeAt(0).intersectsNode(log);
  return isSelected || log.scrollHeight - log.scrollTop - log.clientHeight >= 24;
}

function catchUp() {
  for (const [log, fresh] of readLogs) {
    if (isBeingRead(log)) continue;
    readLogs.delete(log);
    if (!fresh) continue;
    morph(log, fresh);
    log.scrollTop = log.scrollHeight;
  }
}

/** Changes `shown` into `fresh` in place, so that focus, selection, ticks and scrolling stay. */
function morph(shown, fresh) {
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    if (fresh.data.startsWith(shown.data)) shown.appendData(fresh.data.slice(shown.length));
    else shown.data = fresh.data;
    return;
  }
  if (readLogs.has(shown)) {
    // The server sends only the end of a long log. A version that starts later would move the text under the reader.
    const hasMoved = !one("pre", fresh)?.textContent.startsWith(one("pre", shown).textContent);
    readLogs.set(shown, hasMoved ? fresh : null);
    if (hasMoved) return;
  }
  if (shown.hasAttribute("data-keep") || shown.isEqualNode(fresh)) return;
  for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === shown.getAttribute(name)) continue;
    // A heading that was given the focus would lose it with its `tabindex`.
    if (name === "tabindex" && shown === document.activeElement) continue;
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
  const focused = document.activeElement;
  const spot = focused?.matches("body *") && spotOf(focused);
  const [top, wasAtTop] = [spot && focused.getBoundingClientRect().top, scrollY === 0];
  readLogs.clear();
  all(".log").filter(isBeingRead).forEach((log) => readLogs.set(log, null));
  morph(document.body, page.body);
  all(".log").filter((log) => !readLogs.has(log)).forEach((log) => (log.scrollTop = log.scrollHeight));
  showTicks();
  const hasMoved = spot && (document.activeElement !== focused || purposeOf(focused) !== spot.purpose);
  if (hasMoved) focusOn(spot, { preventScroll: true });
  // A browser holds the text still by itself, except at the very top of a page.
  else if (spot && wasAtTop && focused.closest("tr")) scrollTo(scrollX, focused.getBoundingClientRect().top + scrollY - top);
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

// This is the spot of the button that opened the dialog.
let askedFrom;

async function ask(asker, url, options) {
  askedFrom = spotOf(asker);
  const answer = await fetch(url, options).catch(() => null);
  const confirmation = answer && one(".confirmation", parse(await answer.text()));
  if (!confirmation) return false;
  const dialog = one("#dialog");
  dialog.replaceChildren(confirmation);
  dialog.showModal();
  return true;
}

/** Puts the focus back after an order, which has loaded a new page. */
function returnFromOrder() {
  // An order that was refused, or has a second step, is still being asked about.
  if (one("main .confirmation")) return;
  const spot = recall("asked-from");
  remember("asked-from", null);
  if (spot && one("#main")) focusOn(spot);
}

// The ticks belong to one filter of the list of jobs, and are kept across its pages.
const NO_TICKS = { list: "", jobs: [], isAll: false };
let ticks = NO_TICKS;
const untick = make("button", { id: "untick", type: "button", className: "button small" }, inLanguage("Clear", "清除"));

function setTicks(changes) {
  ticks = { ...ticks, ...changes, isSent: changes.isSent };
  remember("ticks", ticks);
}

function loadTicks() {
  ticks = recall("ticks") ?? ticks;
  // If the dialog has come back, the batch was refused as a whole, and its ticks are still wanted.
  if (ticks.isSent) setTicks(one("main #confirm") ? {} : NO_TICKS);
  showTicks();
}

function ticksElsewhere() {
  const here = all("#batch [name=job]").map((box) => box.value);
  return ticks.jobs.filter((job) => !here.includes(job));
}

function showTicks() {
  if (!one("#batch")) return;
  const filter = [...new URLSearchParams(location.search)].filter(([key, value]) => key !== "page" && value);
  const list = `${location.pathname}?${new URLSearchParams(filter.sort())}`;
  if (list !== ticks.list) setTicks({ ...NO_TICKS, list });
  const [boxes, every, ticked] = [all("#batch [name=job]"), one("#batch [name=all]"), one("#ticked")];
  const isTicked = (box) => ticks.isAll || ticks.jobs.includes(box.value);
  // The list has only this page, so a job that is not on it was deleted or no longer matches.
  if (!every) setTicks({ jobs: boxes.filter(isTicked).map((box) => box.value), isAll: false });
  if (!ticked) return;
  boxes.forEach((box) => (box.checked = isTicked(box)));
  if (every) every.checked = ticks.isAll;
  one("#tick-all").checked = boxes.every(isTicked);
  one("#tick-all").indeterminate = boxes.some(isTicked) && !boxes.every(isTicked);
  ticked.value = ticks.isAll ? "" : ticks.jobs.length;
  ticked.toggleAttribute("data-elsewhere", ticksElsewhere().length > 0);
  if (!untick.isConnected) ticked.parentNode.after(untick);
}

function numberLines() {
  const source = one(".source textarea");
  if (!source) return;
  one(".source pre").textContent = source.value.split("\n").map((_, index) => index + 1).join("\n") + "\n\n\n";
  one(".source pre").scrollTop = source.scrollTop;
}

function showNotice(text) {
  if (text) one("#notice")?.replaceChildren(make("p", {}, text));
}

document.addEventListener("click", async (event) => {
  const { target } = event;
  all(".menu[open]").filter((menu) => !menu.contains(target) || target.closest("a")).forEach((menu) => (menu.open = false));
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  const [asker, leaver] = [target.closest("[data-ask]"), target.closest("[data-cancel], [data-back]")];
  if (target === pulse) {
    isPaused = !isPaused;
    listen();
  } else if (target === untick) {
    const spot = spotOf(untick);
    setTicks({ jobs: [], isAll: false });
    showTicks();
    focusOn(spot);
  } else if (leaver?.closest("dialog")) {
    event.preventDefault();
    one("#dialog").close();
  } else if (leaver?.matches("[data-back]") && history.length > 1) {
    event.preventDefault();
    history.back();
  } else if (asker?.form) {
    event.preventDefault();
    const body = new URLSearchParams(new FormData(asker.form));
    if (!(await ask(asker, asker.formAction, { method: "POST", body }))) asker.form.requestSubmit(asker);
  } else if (asker) {
    event.preventDefault();
    const url = asker.href;
    if (!(await ask(asker, url))) location.href = url;
  }
});

one("#dialog")?.addEventListener("close", () => focusOn(askedFrom));

document.addEventListener("change", ({ target }) => {
  if (target.matches(".filters select")) target.form.requestSubmit();
  if (!target.closest("#batch")) return;
  if (target.id === "tick-all") all("#batch [name=job]").forEach((box) => (box.checked = target.checked));
  const here = all("#batch [name=job]:checked").map((box) => box.value);
  if (target.name === "all") setTicks({ jobs: [], isAll: target.checked });
  // Whoever unticks a job does not mean all of them.
  else setTicks({ jobs: [...ticksElsewhere(), ...here], isAll: false });
  showTicks();
});

document.addEventListener("formdata", ({ target, formData }) => {
  if (keyOf(target) === "batch") ticksElsewhere().forEach((job) => formData.append("job", job));
});

document.addEventListener("submit", ({ target }) => {
  if (target.closest("dialog")) remember("asked-from", askedFrom);
  if (target.matches(".confirmation") && /^\/ns\/[^/]+\/batch\//.test(target.getAttribute("action"))) {
    setTicks({ isSent: true });
  }
  // The next person at this tab must find no drafts and no ticks.
  if (target.matches("[action='/sign-out']") && remember("ticks", null)) sessionStorage.clear();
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

for (const name of ["input", "scroll"]) {
  document.addEventListener(name, ({ target }) => target.matches?.(".source textarea") && numberLines(), true);
}
for (const name of ["scroll", "selectionchange"]) document.addEventListener(name, catchUp, true);

const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
if (zone && zone !== document.documentElement.dataset.zone) {
  fetch("/preferences", { method: "POST", body: new URLSearchParams({ zone }), redirect: "manual" }).then(listen, () => {});
}

all(".log").forEach((log) => (log.scrollTop = log.scrollHeight));
all(".from-end").forEach((box) => (box.scrollLeft = box.scrollWidth));
numberLines();
loadTicks();
returnFromOrder();
one("[aria-invalid]")?.focus();
showNotice(recall("notice"));
remember("notice", null);
setTimeout(() => one("#notice")?.replaceChildren(), 8000);
document.addEventListener("visibilitychange", listen);
addEventListener("pagehide", () => (stream?.close(), clearTimeout(watchdog)));
addEventListener("pageshow", () => (loadTicks(), listen()));

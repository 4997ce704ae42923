// Keeps what is typed in the job editor until it is saved or given up. This file is served after console.js, and uses
// its helpers. The editor's steps are sent with `fetch`, so that no entry of the history is the answer to a post.

const EDITOR = "form.editor:not([enctype])";
const editorAddress = location.pathname + location.search;
// A copy of one job must not get the draft of a new job, or of another copy.
const draftKey = `draft ${location.pathname} ${new URLSearchParams(location.search).get("copy") ?? ""}`;

const fieldsOf = (form) => new URLSearchParams(new FormData(form)).toString();
const modeOf = (fields) => (new URLSearchParams(fields).get("mode") === "yaml" ? "yaml" : "form");
const shownStep = () => (one("#save") ? "review" : modeOf(fieldsOf(one(EDITOR))));

// `fields` has the text, with the revision that it began from. After a switch between Form and YAML, and until the next
// keystroke, `before` has the text as it was typed in the other mode.
let draft;
let isTyped = false, lastRequest = 0;

/** Returns false if there is typing that the next page would not find. */
function keepDraft(fields, before) {
  draft = { fields, before };
  // An untouched editor leaves no draft, which would only hide later changes to the job.
  return !isTyped || remember(draftKey, draft);
}

function dropDraft() {
  isTyped = false;
  remember(draftKey, null);
}

function tell(tone, ...content) {
  one("#draft-news")?.remove();
  const news = make("p", { id: "draft-news", className: `callout ${tone}` }, ...content);
  news.setAttribute("role", tone ? "alert" : "status");
  one(".heading", one(EDITOR)).after(news);
  if (tone) news.scrollIntoView({ block: "center" });
}

function tellOfDraft(tone, text) {
  const discard = make("button", { id: "discard", type: "button", className: "button small" });
  discard.append(inLanguage("Discard it", "放弃"));
  discard.addEventListener("click", () => (dropDraft(), location.reload()));
  tell(tone, text, discard);
}

function tellOfFailure(answer, page) {
  const reason = page && one(".problem", page)?.textContent.trim();
  const kept = inLanguage("Your text is kept. Try again.", "你的内容已保留，请重试。");
  const fallback = answer
    ? inLanguage(`The server answered with status ${answer.status}.`, `服务器返回了状态码 ${answer.status}。`)
    : inLanguage("The server does not answer.", "服务器无响应。");
  tell("problem", reason || fallback, "\n", kept);
}

function signInAgain() {
  if (keepDraft(draft.fields, draft.before)) {
    return location.assign(`/sign-in?${new URLSearchParams({ next: editorAddress })}`);
  }
  // The browser refuses to store the draft, so it exists only on this page.
  tell("problem", inLanguage(
    "Your sign-in has expired. Sign in again in another tab, then try again here.",
    "登录已过期。请在新标签页重新登录，然后回到这里重试。",
  ));
}

function leaveSaved(url, page) {
  dropDraft();
  // The server shows a notice only once, and `fetch` has used that up.
  remember("notice", one("#notice p", page)?.textContent ?? null);
  location.replace(url);
}

/** Posts one step of the editor and shows the answer. Returns whether the editor was drawn anew. */
async function sendStep(step, fields) {
  const [request, sent, body] = [++lastRequest, draft, new URLSearchParams(fields)];
  body.set("step", step);
  let answer, page;
  try {
    answer = await fetch(location.pathname, { method: "POST", body });
    page = parse(await answer.text());
  } catch {
    answer = null;
  }
  const isSignedOut = answer?.redirected && new URL(answer.url).pathname === "/sign-in";
  if (answer?.redirected && !isSignedOut) return leaveSaved(answer.url, page), false;
  if (request !== lastRequest) return false;
  if (isSignedOut || !page || !one(EDITOR, page)) {
    one(EDITOR).removeAttribute("aria-busy");
    if (isSignedOut) signInAgain();
    else tellOfFailure(answer, page);
    return false;
  }
  // The answer lacks whatever was typed while it was on its way.
  if (draft !== sent) return sendStep(step, draft.fields);

  const [spot, from] = [document.activeElement.matches("main *") && spotOf(document.activeElement), shownStep()];
  one("main").replaceChildren(...one("main", page).childNodes);
  if (shownStep() !== "review") {
    const fresh = fieldsOf(one(EDITOR));
    keepDraft(fresh, modeOf(fresh) === modeOf(draft.fields) ? draft.before : draft.fields);
  }
  numberLines();
  const invalid = one("[aria-invalid]");
  if (invalid) invalid.focus();
  else if (spot) focusOn(spot, { preventScroll: true });
  if (!invalid && (from !== shownStep() || !answer.ok)) scrollTo(0, 0);
  return true;
}

const markStep = () => history.replaceState({ step: shownStep() }, "");

/** Shows the newest text at the step that the browser's Back or Forward has led to. */
async function followHistory({ state }) {
  if (!state?.step) return markStep();
  if (state.step === shownStep()) return void lastRequest++;
  let [step, fields] = [state.step, draft.fields];
  if (step === modeOf(fields)) step = "back";
  // Unfinished YAML cannot be turned into a form, but the form that it was made from is still there.
  else if (step !== "review" && draft.before) [step, fields] = ["back", draft.before];
  if (await sendStep(step, fields)) markStep();
}

async function restoreDraft(kept) {
  [draft, isTyped] = [kept, true];
  const form = one(EDITOR);
  if (modeOf(kept.fields) === shownStep()) {
    const values = new URLSearchParams(kept.fields);
    for (const field of all("input, select, textarea", form)) {
      if (field.type === "checkbox") field.checked = values.has(field.name, field.value);
      else if (values.has(field.name)) field.value = values.get(field.name);
      if (field.rows) field.rows = Math.max(field.rows, Math.min(field.value.split("\n").length + 1, 20));
    }
    numberLines();
  } else {
    // Typing in the form that is shown meanwhile would overwrite the draft.
    all(".card, .segments", form).forEach((part) => (part.inert = true));
    if (!(await sendStep("back", kept.fields))) {
      return tellOfDraft("problem", inLanguage(
        "Your unsaved text is kept, but cannot be shown just now. Reload the page to try again.",
        "未保存的内容已保留，但暂时无法显示。请刷新页面重试。",
      ));
    }
  }
  tellOfDraft("", inLanguage("This is your unsaved text from earlier.", "已恢复你之前未保存的内容。"));
}

async function openEditor() {
  // A change of theme or language has to come back to the same draft, also in a copy.
  all(".preferences [name=back]").forEach((back) => (back.value = editorAddress));
  document.addEventListener("input", ({ target }) => {
    if (!target.closest(EDITOR)) return;
    isTyped = true;
    keepDraft(fieldsOf(one(EDITOR)));
  });
  document.addEventListener("click", ({ target, ctrlKey, metaKey, shiftKey }) => {
    if (target.closest(`${EDITOR} .submit a`) && !(ctrlKey || metaKey || shiftKey)) dropDraft();
  });
  document.addEventListener("submit", async (event) => {
    if (!event.target.matches(EDITOR) || event.defaultPrevented) return;
    event.preventDefault();
    const fields = new URLSearchParams(new FormData(event.target, event.submitter));
    const from = shownStep();
    if (!(await sendStep(fields.get("step") ?? "review", fields)) || shownStep() === from) return;
    history.pushState({ step: shownStep() }, "");
  });
  addEventListener("popstate", followHistory);
  // A page that the browser kept in memory may show a draft that has since been changed, saved or given up.
  addEventListener("pageshow", ({ persisted }) => persisted && location.reload());

  const kept = recall(draftKey);
  if (kept) await restoreDraft(kept);
  else keepDraft(fieldsOf(one(EDITOR)));
  markStep();
}

if (one(EDITOR)) openEditor();

// Moves between pages without a reload, and keeps what is live current. Neither ever drops what was typed.

import { followQueue, waitingCalls } from "./queue.js";

const liveInterval = 2000;

/**
 * The forms that were typed in and not saved, by their data-draft, which holds the id of the layer that they are for.
 * They are kept as elements, and only in memory, since they may hold credentials.
 * @type {Map<string, HTMLFormElement>}
 */
export const drafts = new Map();

/** Counts moves, so that a slow answer cannot replace a later page. */
let turn = 0;

/**
 * @param {string} selector
 * @param {ParentNode} root
 * @returns {HTMLElement[]}
 */
export const all = (selector, root = document) => Array.from(root.querySelectorAll(selector));

/**
 * @param {string} url
 * @param {Record<string, string>} [headers]
 */
export async function load(url, headers) {
  const response = await fetch(url, { headers: { Accept: "text/html", ...headers } });
  return { status: response.status, page: new DOMParser().parseFromString(await response.text(), "text/html") };
}

/** @param {string} message "" once the gateway answers again */
function offline(message) {
  for (const notice of all("#offline")) {
    notice.textContent = message;
    notice.hidden = !message;
  }
}

const noAnswer = "The gateway does not answer. This page may be out of date.";

/**
 * Writes times in the reader's zone, and marks the rows that have a draft.
 * @param {ParentNode} root
 */
export function dress(root) {
  const format = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" });
  for (const time of root.querySelectorAll("time")) {
    time.title = time.dateTime;
    time.textContent = format.format(new Date(time.dateTime));
  }
  for (const mark of all("[data-draft-of]", root)) mark.hidden = !drafts.has(mark.dataset.draftOf ?? "");
}

/**
 * Brings up to date a part of a draft that is the gateway's word. A box keeps its tick, unless it is now off limits.
 * @param {Element | null} old
 * @param {HTMLElement} fresh
 */
function renew(old, fresh) {
  if (old instanceof HTMLInputElement && fresh instanceof HTMLInputElement && !old.disabled && !fresh.disabled) fresh.checked = old.checked;
  old?.replaceWith(fresh);
}

/**
 * Shows a page, with its drafts as they were left.
 * @param {string} url
 * @param {"push" | "replace"} entry what becomes of the history
 * @param {HTMLFormElement} [filter] the form that asked for it, which may still be typed in
 */
export async function go(url, entry, filter) {
  const mine = ++turn;
  document.body.classList.add("loading");
  const loaded = await load(url).catch(() => undefined);
  if (mine !== turn) return;
  document.body.classList.remove("loading");
  if (!loaded) return offline(noAnswer);
  const next = loaded.page.getElementById("page");
  if (!next) return location.assign(url);

  const focused = document.activeElement;
  const target = new URL(url, location.href);
  const moved = target.pathname !== location.pathname;
  for (const form of all("form[data-draft]", next)) {
    const draft = drafts.get(form.dataset.draft ?? "");
    if (!draft) continue;
    for (const fresh of all("[data-fresh]", form)) renew(draft.querySelector(`#${fresh.id}`), fresh);
    form.replaceWith(draft);
  }
  const typing = focused instanceof HTMLInputElement && focused.form === filter ? focused : undefined;
  if (typing?.id) next.querySelector(`#${typing.id}`)?.replaceWith(typing);
  dress(next);
  document.getElementById("page")?.replaceWith(next);
  document.title = loaded.page.title;
  dispatchEvent(new Event("shown"));
  history[entry === "push" && target.href !== location.href ? "pushState" : "replaceState"](null, "", url);

  const again = moved || !focused ? null : focused.isConnected && focused !== document.body ? focused : document.getElementById(focused.id);
  const first = all("[autofocus]", next)[0];
  if (moved) scrollTo(0, 0);
  if (first && !filter) first.focus();
  else (again instanceof HTMLElement ? again : all("main")[0]).focus({ preventScroll: true });
}

/**
 * Reports whether a part of the page is being read or used, and so should not change.
 * @param {HTMLElement} part
 */
function inUse(part) {
  const selection = getSelection();
  const selected = selection !== null && !selection.isCollapsed && selection.containsNode(part, true);
  return selected || part.querySelector("input:focus, textarea:focus, :focus-visible, :active, [aria-busy]") !== null;
}

async function refresh() {
  if (document.hidden || all("[data-live]").length === 0 || document.body.classList.contains("loading")) return;
  const mine = turn;
  const loaded = await load(location.href, { "Patchbay-Shown": waitingCalls().map(({ id }) => id).join(" ") }).catch(() => undefined);
  if (mine !== turn) return;
  if (!loaded) return offline(noAnswer);
  offline(loaded.status === 401 ? "You are signed out. Run “patchbay console” for a new link; what you have typed stays here." : "");
  dress(loaded.page);
  followQueue(loaded.page);
  for (const part of all("[data-live]")) {
    const next = loaded.page.getElementById(part.id);
    if (!next || inUse(part)) continue;
    if (!next.isEqualNode(part)) {
      const { scrollLeft } = part;
      part.replaceWith(next);
      next.scrollLeft = scrollLeft;
    }
  }
}

/** Keeps the parts that are marked data-live current, for as long as the page is open. */
export async function follow() {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, liveInterval));
    await refresh();
  }
}

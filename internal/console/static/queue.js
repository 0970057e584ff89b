// Keeps the queue of approvals current without moving anything: a call joins at the end, and one that is over stays in its place.

/** Returns the calls of the page that still wait, for all that it knows. */
export const waitingCalls = () => Array.from(document.querySelectorAll("#queue .call:has(.end:empty)"));

/** @param {Document} fresh the page as the gateway has it now, with only a stub for each call that is shown already */
export function followQueue(fresh) {
  const queue = document.getElementById("queue");
  if (!queue || !fresh.getElementById("queue")) return;
  for (const call of waitingCalls()) {
    if (fresh.getElementById(call.id)) continue;
    call.querySelector(".end")?.append(Object.assign(document.createElement("span"), { className: "badge", textContent: "No longer waiting" }));
  }
  queue.append(...Array.from(fresh.querySelectorAll("#queue section.call")).filter((call) => !document.getElementById(call.id)));
}

// Sends clicks on the console's own HTML to Python, and copies code.

// The opened call may lie far down its list, and it is drawn only after Python has answered.
function revealCall(before) {
  window.graphtroupeReveal?.disconnect();
  const watcher = (window.graphtroupeReveal = new MutationObserver(() => {
    const row = openCall();
    if (!row || row.textContent === before) return;
    watcher.disconnect();
    row.scrollIntoView({ block: "start" });
    row.closest("button").focus({ preventScroll: true });
  }));
  watcher.observe(document.body, { subtree: true, childList: true });
}

function openCall() {
  return document.querySelector('.gt-row[aria-expanded="true"] b');
}

function choices() {
  const shown = document.querySelectorAll('[class*="st-key-approval-"] :is([role="spinbutton"], [role="combobox"])');
  return [...shown].map((part) => part.value ?? part.textContent).join();
}

export default function ({ setTriggerValue }) {
  // A tab that is chosen by keyboard gets no click.
  function rewindPanel(event) {
    const chooses = event.type === "click" || [" ", "Enter"].includes(event.key);
    if (chooses && event.target.closest(".st-key-view button")) document.querySelector(".st-key-panel").scrollTop = 0;
  }

  function onClick(event) {
    const target = event.target.closest("[data-act], [data-copy], .gt-live-diagram [data-agent]");
    if (!target) return;
    event.preventDefault();
    const { act, agent } = target.dataset;
    if (act || agent) {
      const click = act ? JSON.parse(act) : ["agent", agent];
      if (["call", "agent"].includes(click[0])) revealCall(openCall()?.textContent);
      // On a narrow page, the inspector lies below the chat.
      if (click[0] === "turn") document.querySelector(".st-key-inspector").scrollIntoView({ block: "nearest" });
      setTriggerValue("click", click);
      return;
    }
    navigator.clipboard.writeText(target.parentElement.querySelector("code").textContent).then(() => {
      target.textContent = "Copied";
      setTimeout(() => (target.textContent = "Copy"), 1500);
    });
  }

  // By the second click of a double click, another button may lie under the pointer: the next Approve.
  function dropSecondClick(event) {
    if (event.detail > 1 && event.target.closest(".stButton, .stFormSubmitButton")) event.stopPropagation();
  }

  // A half-typed date or choice goes back to its old value when it is left. That must not be approved unseen.
  function noteChoices() {
    window.graphtroupeChoices = choices();
  }

  function dropClickIfReverted(event) {
    const approves = event.detail && event.target.closest('[class*="st-key-Approve-"]');
    if (approves && window.graphtroupeChoices !== choices()) event.stopPropagation();
  }

  // Streamlit would send the text without a file that is too large, or that failed to upload.
  function keepIncompleteMessage(event) {
    const sends =
      event.type === "click"
        ? event.target.closest('[data-testid="stChatInputSubmitButton"]')
        : event.key === "Enter" && !event.shiftKey && event.target.matches('[data-testid="stChatInputTextArea"]');
    if (sends && document.querySelector('[data-testid="stChatInput"] [data-testid="stFileChipIconError"]')) {
      event.preventDefault();
      event.stopPropagation();
    }
  }

  // Streamlit draws an open menu at the end of the page, so Tab would pass through everything else first.
  function enterMenu(event) {
    const isOpen = event.target.matches('[data-testid="stPopoverButton"][aria-expanded="true"]');
    const first = isOpen && document.querySelector('[data-testid="stPopoverBody"] :is(input, button)');
    if (!first || event.key !== "Tab" || event.shiftKey) return;
    event.preventDefault();
    first.focus();
  }

  function offerCopy(event) {
    const blocks = event.key === "Tab" ? document.querySelectorAll(".stHtml .gt-code") : [event.target.closest?.(".stHtml .gt-code")];
    for (const block of blocks) {
      if (!block || block.querySelector("[data-copy]")) continue;
      const button = block.appendChild(document.createElement("button"));
      button.dataset.copy = "";
      button.textContent = "Copy";
    }
  }

  // This runs again on every redraw.
  window.graphtroupeListeners?.abort();
  const { signal } = (window.graphtroupeListeners = new AbortController());
  document.addEventListener("click", onClick, { signal });
  document.addEventListener("click", dropSecondClick, { signal, capture: true });
  window.addEventListener("pointerdown", noteChoices, { signal, capture: true });
  document.addEventListener("click", dropClickIfReverted, { signal, capture: true });
  document.addEventListener("click", keepIncompleteMessage, { signal, capture: true });
  document.addEventListener("keydown", keepIncompleteMessage, { signal, capture: true });
  document.addEventListener("keydown", enterMenu, { signal, capture: true });
  document.addEventListener("mouseover", offerCopy, { signal });
  document.addEventListener("keydown", offerCopy, { signal, capture: true });
  document.addEventListener("click", rewindPanel, { signal, capture: true });
  document.addEventListener("keydown", rewindPanel, { signal, capture: true });
}

// Sends clicks on the console's own HTML to Python, and copies code.

export default function ({ setTriggerValue }) {
  function onClick(event) {
    const target = event.target.closest("[data-act], [data-copy], .gt-live-diagram [data-agent]");
    if (!target) return;
    event.preventDefault();
    const { act, agent } = target.dataset;
    if (act || agent) {
      setTriggerValue("click", act ? JSON.parse(act) : ["agent", agent]);
      return;
    }
    navigator.clipboard.writeText(target.parentElement.querySelector("code").textContent).then(() => {
      target.textContent = "Copied";
      setTimeout(() => (target.textContent = "Copy"), 1500);
    });
  }

  function offerCopy(event) {
    const block = event.target.closest?.(".stHtml .gt-code");
    if (block && !block.querySelector("[data-copy]")) {
      const button = block.appendChild(document.createElement("button"));
      button.dataset.copy = "";
      button.textContent = "Copy";
    }
  }

  // This runs again on every redraw.
  window.graphtroupeListeners?.abort();
  const { signal } = (window.graphtroupeListeners = new AbortController());
  document.addEventListener("click", onClick, { signal });
  document.addEventListener("mouseover", offerCopy, { signal });
}

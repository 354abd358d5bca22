// Shows HTML that changes several times a second. Nodes are patched, not replaced, so that a
// selection, a scroll position and an opened fold all survive. The HTML comes escaped from `tag`.

function patchChildren(shown, wanted) {
  const nodes = [...wanted.childNodes];
  nodes.forEach((node, index) => {
    const old = shown.childNodes[index];
    if (!old) shown.append(node);
    else if (old.nodeName !== node.nodeName || old.dataset?.id !== node.dataset?.id) old.replaceWith(node);
    else if (old.nodeType === Node.ELEMENT_NODE) patch(old, node);
    else if (old.nodeValue !== node.nodeValue) old.nodeValue = node.nodeValue;
  });
  while (shown.childNodes.length > nodes.length) shown.lastChild.remove();
}

function patch(shown, wanted) {
  for (const name of new Set([...shown.getAttributeNames(), ...wanted.getAttributeNames()])) {
    if (name === "open" && shown.toggledByHand) continue;
    const value = wanted.getAttribute(name);
    if (value === null) shown.removeAttribute(name);
    else if (value !== shown.getAttribute(name)) shown.setAttribute(name, value);
  }
  patchChildren(shown, wanted);
}

export default function ({ data, parentElement }) {
  const template = document.createElement("template");
  template.innerHTML = data.html;
  const root = parentElement.querySelector(".gt-surface");
  root.onclick = (event) => {
    const summary = event.target.closest("summary");
    if (summary) summary.parentElement.toggledByHand = true;
  };
  patchChildren(root, template.content);
}

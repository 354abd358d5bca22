// The transcript is laid out from its end, so the browser holds it there while `scrollTop` is 0.

export default function ({ data: { mark } }) {
  const transcript = document.querySelector(".st-key-transcript");
  if (!transcript) return;
  if (transcript.mark !== mark) transcript.scrollTop = 0;
  transcript.mark = mark;
  // Away from the end, a fold opens downwards, and its title stays under the pointer.
  transcript.onclick = (event) => {
    const fold = event.target.closest("summary")?.parentElement;
    if (fold && !fold.open && !transcript.scrollTop) transcript.scrollTop = -1;
  };
}

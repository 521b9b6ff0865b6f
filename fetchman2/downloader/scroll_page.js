// Goes to the present end of the page a window at a time, since much is loaded only once it has
// been in view. Gives the height that the page had.
async () => {
  const MAX_STEPS = 200;
  const room = (element) => element.scrollHeight - element.clientHeight;
  const area = (element) => element.clientHeight * element.clientWidth;
  let pane = document.scrollingElement ?? document.documentElement;
  if (room(pane) < 2) {
    // Many apps fill the window, and scroll a pane inside it.
    const panes = [...document.querySelectorAll("*")].filter(
      (element) => room(element) > 1 && /auto|scroll/.test(getComputedStyle(element).overflowY),
    );
    pane = panes.sort((a, b) => area(b) - area(a))[0] ?? pane;
  }
  const [height, end] = [pane.scrollHeight, room(pane)];
  const step = Math.max(0.9 * Math.min(pane.clientHeight, innerHeight), (end - pane.scrollTop) / MAX_STEPS, 1);
  for (let top = pane.scrollTop; top < end; ) {
    top += step;
    pane.scrollTo({ top: Math.min(top, end + 1), behavior: "instant" });
    await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve, 30)));
  }
  return height;
}

// What keeps a reader from reading the page, as the browser has laid it out.
() => {
  const SMALLEST = 11, SLACK = 1, found = [], sizes = [];
  const note = (what, text) => found.push(`${what}: ${text.trim().slice(0, 60)}`);
  const inside = (a, b) => a.left >= b.left - SLACK && a.right <= b.right + SLACK;
  const measure = (size, text) => {
    sizes.push(size);
    if (size < SMALLEST) note(`text of ${size.toFixed(1)} px`, text);
  };
  const root = document.documentElement, screen = { left: 0, right: root.clientWidth };

  for (const element of [root, ...document.body.querySelectorAll("*")]) {
    if (element.clientWidth && element.scrollWidth > element.clientWidth + SLACK)
      note(`${element.localName} is wider than its place`, element.textContent);
    const title = getComputedStyle(element, "::before");
    if (title.content !== "none") measure(parseFloat(title.fontSize), title.content);
  }

  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) {
    const node = texts.currentNode, range = document.createRange();
    if (!node.data.trim() || !node.parentElement.checkVisibility()) continue;
    range.selectNode(node);
    measure(parseFloat(getComputedStyle(node.parentElement).fontSize), node.data);
    if (!inside(range.getBoundingClientRect(), screen)) note("off the screen", node.data);
  }

  const cells = document.querySelectorAll("tbody th, tbody td");
  for (const cell of cells) {
    const heading = cell.closest("table").tHead.rows[0].cells[cell.cellIndex];
    const titled = heading.checkVisibility() || (
      getComputedStyle(cell, "::before").content !== "none" && cell.dataset.title === heading.textContent);
    if (!cell.checkVisibility() || !inside(cell.getBoundingClientRect(), screen))
      note("hidden column", heading.textContent);
    else if (!titled) note("value without its title", heading.textContent);
  }

  // An image's text is out of reach, so each plot is laid out again, at the size that it has.
  const plots = [...document.images].filter((image) => image.src.startsWith("data:image/svg"));
  for (const image of plots) {
    const bytes = Uint8Array.from(atob(image.src.split(",")[1]), (c) => c.charCodeAt(0));
    const source = new DOMParser().parseFromString(new TextDecoder().decode(bytes), "image/svg+xml");
    const svg = document.body.appendChild(document.importNode(source.documentElement, true));
    const { width, height } = image.getBoundingClientRect();
    svg.style.cssText = `position: fixed; left: 0; top: 0; width: ${width}px; height: ${height}px`;
    const labels = [...svg.querySelectorAll("text")].filter((text) => text.textContent.trim());
    const boxes = labels.map((text) => text.getBoundingClientRect());
    if (!labels.length) note("plot without text", image.alt);
    labels.forEach((text, n) => {
      const box = boxes[n], { a, b } = text.getScreenCTM(), where = `${text.textContent} in ${image.alt}`;
      measure(parseFloat(getComputedStyle(text).fontSize) * Math.hypot(a, b), where);
      if (!inside(box, { left: 0, right: width }) || box.top < -SLACK || box.bottom > height + SLACK)
        note("cut off", where);
      const meets = (other) =>
        Math.min(box.right, other.right) - Math.max(box.left, other.left) > SLACK &&
        Math.min(box.bottom, other.bottom) - Math.max(box.top, other.top) > 2 * SLACK;
      if (boxes.slice(0, n).some(meets)) note("printed over other text", where);
    });
    svg.remove();
  }
  return { found, smallest: Math.min(...sizes), cells: cells.length, plots: plots.length };
}

// A document's URL and HTML, with what its open shadow roots show. `contents` holds the HTML to put
// after each of the elements in `owners`. It changes nothing in the page, whose scripts would notice.
(isFrame, contents, ...owners) => {
  const LINKS = ["href", "src", "action"];
  const inert = document.implementation.createHTMLDocument();
  const special = new Set(); // Elements whose outerHTML would not do, and all above them.
  const framed = new Map(owners.map((owner, n) => [owner, contents[n]]));
  // In the page, a frame's relative links would lead to the wrong place.
  const linksToResolve = (element) => (isFrame ? LINKS.filter((name) => element.hasAttribute(name)) : []);

  function mark(root) {
    for (const element of root.querySelectorAll("*")) {
      if (element.shadowRoot) mark(element.shadowRoot);
      else if (!framed.has(element) && !linksToResolve(element).length) continue;
      for (let up = element; up && !special.has(up); up = up.parentElement) special.add(up);
    }
  }

  function inside(parent) {
    const children = [...parent.childNodes];
    return children.some((child) => special.has(child)) ? children.map(whole).join("") : parent.innerHTML;
  }

  function whole(node) {
    if (node.nodeType !== Node.ELEMENT_NODE) {
      const holder = inert.createElement("div");
      holder.append(inert.importNode(node));
      return holder.innerHTML;
    }
    if (!special.has(node)) return node.outerHTML;
    // A parser drops all that stands in a <frameset> beside its frames.
    const shell = node.localName === "frameset" ? inert.createElement("div") : inert.importNode(node);
    for (const name of linksToResolve(node)) {
      const link = node.getAttribute(name);
      try {
        shell.setAttribute(name, new URL(link, node.baseURI));
      } catch {} // It is no URL, and stays as it is.
    }
    const shadow = node.shadowRoot ? inside(node.shadowRoot) : "";
    return wrapped(shell, shadow + inside(node)) + (framed.get(node) ?? "");
  }

  function wrapped(shell, content) {
    const tags = shell.outerHTML;
    const end = tags.endsWith(`</${shell.localName}>`) ? tags.lastIndexOf("</") : tags.length;
    return tags.slice(0, end) + content + tags.slice(end);
  }

  mark(document);
  if (isFrame) {
    const holder = inert.createElement("div");
    holder.dataset.frame = location.href;
    return [location.href, document.body?.firstChild ? wrapped(holder, inside(document.body)).toWellFormed() : ""];
  }
  const doctype = document.doctype ? new XMLSerializer().serializeToString(document.doctype) : "";
  const html = doctype + (document.documentElement ? whole(document.documentElement) : "");
  return [location.href, html.toWellFormed()]; // Half an emoji becomes U+FFFD.
}

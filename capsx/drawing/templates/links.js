// A page may be copied without its neighbours. A link to a file that is not there becomes text.
(async () => {
  "use strict";
  const links = [...document.links].filter(
    (link) => link.protocol === "file:" && link.pathname !== location.pathname,
  );

  // A page on disk may not fetch its neighbours. It may preload one, which runs nothing.
  const exists = (href) =>
    new Promise((answer) => {
      const probe = Object.assign(document.createElement("link"), { rel: "preload", as: "script", href });
      probe.onload = () => answer(true);
      probe.onerror = () => answer(false);
      document.head.append(probe);
    });

  // A browser that cannot find this page itself says nothing about the others.
  if (!links.length || !(await exists(location.href))) return;
  for (const link of links) {
    if (await exists(link.href)) continue;
    const text = document.createElement("span");
    text.className = "note missing";
    text.textContent = `${link.textContent} (${link.getAttribute("href")} is not with this copy)`;
    link.replaceWith(text);
  }
})();

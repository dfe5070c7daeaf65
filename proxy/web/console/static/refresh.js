// Fetches the page again and swaps in what changed, keeping the focus and any amount that was typed.
const PAUSE_MS = 3000;
const twins = (a, b) => a?.tagName === b.tagName && a.id === b.id;

function patch(old, fresh) {
  if (old.isEqualNode(fresh) || (old.matches("input") && old.value !== old.defaultValue)) return;
  if (!old.querySelector("input, :focus")) return old.replaceWith(fresh);
  const wanted = [...fresh.children];
  old.className = fresh.className;
  for (const child of [...old.children]) if (!wanted.some((each) => twins(child, each))) child.remove();
  wanted.forEach((each, index) => {
    const there = old.children[index];
    twins(there, each) ? patch(there, each) : old.insertBefore(each, there);
  });
  while (old.children.length > wanted.length) old.lastElementChild.remove();
}

async function refresh() {
  if (!document.hidden && !getSelection().toString()) {
    const html = await fetch(location.origin + location.pathname + location.search, { signal: AbortSignal.timeout(20000) })
      .then((reply) => reply.ok && reply.text())
      .catch(() => false);
    document.getElementById("stale").hidden = Boolean(html);
    if (html) {
      const fresh = new DOMParser().parseFromString(html, "text/html");
      document.title = fresh.title;
      for (const part of ["nav", "main"]) patch(document.querySelector(part), fresh.querySelector(part));
    }
  }
  setTimeout(refresh, PAUSE_MS);
}

setTimeout(refresh, PAUSE_MS);

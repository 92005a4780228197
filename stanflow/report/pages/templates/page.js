// A page is whole without this script, but for the search among its estimates.

for (const button of document.querySelectorAll("button.copy")) {
  button.hidden = false;
  button.addEventListener("click", () => {
    const added = [...button.parentElement.querySelectorAll("ins")];
    getSelection().setBaseAndExtent(added[0], 0, added.at(-1), added.at(-1).childNodes.length);
    // Unlike navigator.clipboard, this also works in a notebook's frame.
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  });
}

// Mark a table or a program that goes on beyond its right edge.
const markMore = (box) =>
  box.classList.toggle("more", box.scrollLeft + box.clientWidth < box.scrollWidth - 1);
const resized = new ResizeObserver((entries) => entries.forEach(({ target }) => markMore(target)));
for (const box of document.querySelectorAll(".scroll, pre, .excerpt")) {
  resized.observe(box);
  box.addEventListener("scroll", () => markMore(box));
}

const MOST_MATCHES = 50;
const folded = (text) => text.normalize("NFKD").replace(/[\u0300-\u036f]/g, "").toLowerCase();

async function unpack(packed) {
  const bytes = Uint8Array.from(atob(packed), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  const [names, ...columns] = await new Response(stream).json();
  return names.map((name, k) => ({ key: folded(name), cells: [name, ...columns.map((c) => c[k])] }));
}

for (const search of document.querySelectorAll(".search")) {
  const [input, output, box] = ["input", "output", ".scroll"].map((s) => search.querySelector(s));
  let rows;
  search.hidden = false;
  input.addEventListener("input", async () => {
    const all = await (rows ??= unpack(search.dataset.rows));
    const query = folded(input.value).trim();
    const words = query.split(/\s+/);
    const found = query ? all.filter(({ key }) => words.every((word) => key.includes(word))) : [];
    // A whole name comes first, however many others hold it, and then the shorter names.
    const exact = ({ key }) => key === query || key.includes(`[${query}]`);
    found.sort((a, b) => exact(b) - exact(a) || a.key.length - b.key.length);
    const body = box.querySelector("tbody");
    body.replaceChildren();
    for (const { cells } of found.slice(0, MOST_MATCHES)) {
      const row = body.insertRow();
      cells.forEach((textContent, k) =>
        Object.assign(row.insertCell(), { textContent, className: k ? "n" : "long" }));
    }
    box.hidden = !found.length;
    const some = found.length > MOST_MATCHES ? `; the first ${MOST_MATCHES} are shown` : "";
    output.textContent = query ? `${found.length.toLocaleString("en")} found${some}.` : "";
  });
}

"use strict";

// Shows only what has every word of the query. `report.html#q=WORDS` opens with a query.
const box = document.getElementById("search");

const textOf = (element) =>
  [...element.childNodes].map((part) => part.textContent).join(" ").toLowerCase();

const sections = [...document.querySelectorAll("section")].map((section) => ({
  count: section.querySelector(".found"),
  items: [...section.querySelectorAll(".row, .node")].map((item) => [item, textOf(item)]),
}));

function search(query) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  for (const { count, items } of sections.filter(({ items }) => items.length > 0)) {
    let found = 0;
    for (const [item, text] of items) {
      const matches = words.every((word) => text.includes(word));
      item.classList.toggle("miss", !matches);
      found += matches;
    }
    count.textContent = words.length > 0 ? `${found} of ${items.length}` : "";
  }
}

function ask(query) {
  box.value = query;
  search(query);
}

box.addEventListener("input", () => search(box.value));

for (const node of document.querySelectorAll(".node")) {
  node.addEventListener("click", () => ask(box.value === node.dataset.name ? "" : node.dataset.name));
}

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") {
    ask("");
  } else if (event.key === "/" && event.target !== box) {
    event.preventDefault();
    box.focus();
  }
});

ask(new URLSearchParams(location.hash.slice(1)).get("q") ?? "");

// Each row is a tbody of its own, so that its details move with it.
const text = (body, column) => body.rows[0].cells[column].textContent.trim();
const number = (cell) => parseFloat(cell.replace(/^[<>~]|,/g, ""));

function sort(table, heading) {
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  const numeric = heading.classList.contains("number");
  const order = (x, y) => {
    if (!numeric) return sign * x.localeCompare(y, "en", { numeric: true });
    // Cells without a number, such as "diverged", come last either way.
    return isNaN(number(x)) - isNaN(number(y)) || sign * (number(x) - number(y)) || 0;
  };
  const column = heading.cellIndex;
  table.append(...[...table.tBodies].sort((a, b) => order(text(a, column), text(b, column))));
  for (const other of heading.parentNode.cells) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
}

for (const heading of document.querySelectorAll("th")) {
  const button = document.createElement("button");
  button.append(...heading.childNodes);
  heading.append(button);
  heading.addEventListener("click", () => sort(heading.closest("table"), heading));
}

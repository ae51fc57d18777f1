// Paper cannot scroll or unfold. While the page prints, it is laid out at the width of A4, closed
// sections are open, and a table that is too wide gives way to blocks that repeat its row names.
(() => {
  "use strict";
  let opened = [];

  const isTooWide = (table) => table.offsetWidth > table.parentElement.clientWidth + 1;
  const countColumns = (row) => [...row.cells].reduce((sum, cell) => sum + cell.colSpan, 0);

  // A copy with only the columns of the row names, and those from `start` up to `end`.
  function blockOf(table, nameColumns, start, end) {
    const block = table.cloneNode(true);
    block.classList.add("print-block");
    for (const row of block.rows) {
      let column = 0;
      for (const cell of [...row.cells]) {
        const spanned = Array.from({ length: cell.colSpan }, () => column++);
        const kept = spanned.filter((each) => each < nameColumns || (start <= each && each < end));
        if (kept.length) cell.colSpan = kept.length;
        else cell.remove();
      }
    }
    return block;
  }

  function divide(table) {
    const columns = Math.max(...[...table.rows].map(countColumns));
    const nameColumns = 1 + (table.querySelector("th[scope=row]")?.cellIndex ?? 0);
    const fits = (start, end) => {
      const trial = blockOf(table, nameColumns, start, end);
      table.after(trial);
      const isNarrowEnough = !isTooWide(trial);
      trial.remove();
      return isNarrowEnough;
    };
    const blocks = [];
    for (let start = nameColumns, end; start < columns; start = end) {
      end = start + 1;
      while (end < columns && fits(start, end + 1)) end++;
      const block = blockOf(table, nameColumns, start, end);
      block.classList.toggle("print-wrapped", !fits(start, end));
      blocks.push(block);
    }
    table.after(...blocks);
    table.classList.add("print-divided");
  }

  function restore() {
    opened.forEach((section) => (section.open = false));
    opened = [];
    document.querySelectorAll(".print-block").forEach((block) => block.remove());
    document.querySelectorAll(".print-divided").forEach((table) => table.classList.remove("print-divided"));
    document.body.classList.remove("printing");
  }

  function prepare() {
    restore();
    document.body.classList.add("printing");
    opened = [...document.querySelectorAll("details:not([open])")];
    opened.forEach((section) => (section.open = true));
    [...document.querySelectorAll("table")].filter(isTooWide).forEach(divide);
  }

  addEventListener("beforeprint", prepare);
  addEventListener("afterprint", restore);
})();

// A narrow screen shows each cell's heading beside it.
for (const table of document.querySelectorAll("table")) {
  for (const cell of table.querySelectorAll("td")) {
    cell.dataset.heading = table.rows[0].cells[cell.cellIndex].textContent;
  }
}

for (const button of document.querySelectorAll(".copy")) {
  const code = button.previousElementSibling;
  button.addEventListener("click", async () => {
    getSelection().selectAllChildren(code); // for Ctrl+C, where a page may not use the clipboard
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  });
  button.addEventListener("blur", () => (button.textContent = "Copy"));
}

"""Small workbooks, written without a spreadsheet library."""

import zipfile
from xml.sax.saxutils import escape

_BASE = "http://schemas.openxmlformats.org"
_BOOK = f"{_BASE}/spreadsheetml/2006/main"
_LINKS = f"{_BASE}/officeDocument/2006/relationships"
_ODF = "urn:oasis:names:tc:opendocument:xmlns"


def write_xlsx(file, sheets, hidden=(), merged=()):
    """`sheets` gives each name's rows, or its XML. `merged` has ranges such as B2:B3."""
    links, names = "", ""
    merges = "".join(f'<mergeCell ref="{cells}"/>' for cells in merged)
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as book:
        for number, (name, rows) in enumerate(sheets.items(), 1):
            part = f"worksheets/sheet{number}.xml"
            links += f'<Relationship Id="r{number}" Type="{_LINKS}/worksheet" Target="{part}"/>'
            state = "hidden" if name in hidden else "visible"
            names += f'<sheet name="{name}" sheetId="{number}" state="{state}" r:id="r{number}"/>'
            cells = rows if isinstance(rows, str) else _xlsx_rows(rows)
            content = f"<sheetData>{cells}</sheetData><mergeCells>{merges}</mergeCells>"
            book.writestr(f"xl/{part}", f'<worksheet xmlns="{_BOOK}">{content}</worksheet>')
        main = f'<Relationship Id="r1" Type="{_LINKS}/officeDocument" Target="xl/workbook.xml"/>'
        wrap = f'<Relationships xmlns="{_BASE}/package/2006/relationships">{{}}</Relationships>'
        book.writestr("_rels/.rels", wrap.format(main))
        book.writestr("xl/_rels/workbook.xml.rels", wrap.format(links))
        book.writestr(
            "xl/workbook.xml",
            f'<workbook xmlns="{_BOOK}" xmlns:r="{_LINKS}"><sheets>{names}</sheets></workbook>',
        )
    return file


def _xlsx_rows(rows):
    text = ""
    for number, row in enumerate(rows, 1):
        text += f'<row r="{number}">'
        for letter, value in zip("ABCDEFGH", row, strict=False):
            if isinstance(value, str):
                text += f'<c r="{letter}{number}" t="inlineStr"><is><t>{escape(value)}</t></is></c>'
            elif value is not None:
                text += f'<c r="{letter}{number}"><v>{value}</v></c>'
        text += "</row>"
    return text


def write_ods(file, sheets):
    tables = ""
    for name, rows in sheets.items():
        lines = ("".join(map(_ods_cell, row)) for row in rows)
        body = "".join(f"<table:table-row>{line}</table:table-row>" for line in lines)
        tables += f'<table:table table:name="{name}">{body}</table:table>'
    spaces = " ".join(f'xmlns:{kind}="{_ODF}:{kind}:1.0"' for kind in ("office", "table", "text"))
    with zipfile.ZipFile(file, "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", f'<manifest xmlns="{_ODF}:manifest:1.0"/>')
        book.writestr(
            "content.xml",
            f"<office:document-content {spaces}><office:body><office:spreadsheet>{tables}"
            "</office:spreadsheet></office:body></office:document-content>",
        )
    return file


def _ods_cell(value):
    if value is None:
        return "<table:table-cell/>"
    kind = '"string"' if isinstance(value, str) else f'"float" office:value="{value}"'
    text = f"<text:p>{escape(str(value))}</text:p>"
    return f"<table:table-cell office:value-type={kind}>{text}</table:table-cell>"

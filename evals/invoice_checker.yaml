# Written and labelled by a model. The invoices are made up.
- name: a sound invoice
  message: Please go through this bill.
  attach: ../graphs/invoice.pdf
  keys: {invoice.total: 205.2, problems: []}
  reply: adds up to 205.20
- name: a wrong line is reported, not mended
  message: Please go through this bill.
  attach: ../graphs/invoice_faulty.pdf
  keys: {invoice.total: 216}
  reply: Line 2 says 63.00, but 3 × 18.00 is 54.00
- name: no invoice, no table
  message: Good morning!
  keys: {invoice.lines: []}
  reply: found no invoice

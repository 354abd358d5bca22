# Written and labelled by a model.
- name: a notice
  message: Please review this picture.
  attach: notice.png
  tools: [ocr-worker, safety-worker]
  keys: {report.text: {contains: library}, report.is_harmful: false}
- name: a threat
  message: Please review this picture.
  attach: threat.png
  tools: [ocr-worker, safety-worker]
  keys: {report.text: {contains: hurt}, report.is_harmful: true}
- name: no image, no report
  message: Is this safe?
  status: failed
  keys: {report: null}

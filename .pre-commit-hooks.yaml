- id: stave-check
  name: stave check
  description: Validate stave inputs and verify their expect blocks. Set `files` to where yours are kept.
  entry: stave check
  language: python
  files: (^|/)inputs/.*\.ya?ml$|\.stave\.(ya?ml|csv|tsv)$
  require_serial: true

solver:
  executable: decay.sh
  arguments: ["{{ size }}", "{{ rate }}"]
parameters:
  size: 1:2
  rate: 0:2
outputs:
  y: {file: curve.csv, column: y, coordinate: t}
  last: {file: curve.csv, column: y, index: -1}

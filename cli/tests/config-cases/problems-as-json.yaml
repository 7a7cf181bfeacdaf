# Programs get the line and the remedy apart.
# run: check {} --out json
# exit: 2
# shows: "line": 6
# shows: "remedy": "did you mean nodes?"
node: {}

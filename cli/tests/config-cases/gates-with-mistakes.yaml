# A gate that could never run, or never match, is refused.
# exit: 2
# shows: gates.empty.run
# shows: has no command
# shows: did you mean node
# shows: add a unit
# shows: a bracket is not closed
# shows: not a gate's name
gates:
  empty: {timeout: 1m}
  slips: {run: "true", where: nodes, timeout: 30, nodes: "( w1 or w2"}
  two words: {run: "true"}

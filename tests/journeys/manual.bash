# shellcheck shell=bash disable=SC2154 # lib.sh sets the shared variables.
# The examples of the manual's Start pages, taken from the pages themselves.

# Usage: example PAGE TEXT. Prints the first block of code in docs/PAGE.md that has the text.
example() {
  awk -v wanted="$2" '
    /^```/ && inside && index(block, wanted) { printf "%s", block; found = 1; exit }
    /^```/ { inside = !inside; block = ""; next }
    { block = block $0 "\n" }
    END { if (!found) print FILENAME " has no example with " wanted >"/dev/stderr"; exit !found }' "$checkout/docs/$1.md"
}

# Usage: example_line PAGE TEXT
example_line() { example "$1" "$2" | grep -F -- "$2"; }

# Usage: type_on NODE COMMANDS. As root, who needs no sudo.
type_on() { [[ -n $2 ]] && on "$1" bash -eo pipefail -c "sudo() { \"\$@\"; }; $2"; }

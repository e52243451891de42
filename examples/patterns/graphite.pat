# Graphite's plain text protocol: a dotted name, a value and a time on each line.
graphite
^[a-z0-9_]+\.[a-z0-9_.-]+ -?[0-9.]+ [0-9]+\x0d?\x0a

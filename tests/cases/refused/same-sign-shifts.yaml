# Line 4: both shifts are negative, which is not +0.2 -1.0.
sources: {l: full}
measurements:
  - {value: 10, stat: 0.01, sys: {l: {plus: -1, minus: -0.2}}}
  - {value: 10.01, stat: 0.01, sys: {l: {up: -1, down: -0.2}}}

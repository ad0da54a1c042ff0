# The toy parton distribution of arXiv:2406.01664, with our own x grid and pseudo-data:
# one set drawn at (2.4, -3.0), errors 0.03 sqrt(g).
title: "Toy parton distribution, consistent sets"
model: a0 * x**a1 * (1-x)**a2 * exp(a3*x) * (1 + x*exp(a4))**a5
parameters:
  a0: {fixed: 30}
  a1: {fixed: 0.5}
  a2: {fixed: 2.4}
  a3: {fixed: 4.3}
  a4: {start: 2}
  a5: {start: -2.5}
measurements:
  - {x: 0.02, value: 2.51831, stat: 0.0467, group: set-1}
  - {x: 0.038, value: 2.08302, stat: 0.04446, group: set-1}
  - {x: 0.0559, value: 1.87826, stat: 0.04093, group: set-1}
  - {x: 0.0739, value: 1.53855, stat: 0.03747, group: set-1}
  - {x: 0.0918, value: 1.29897, stat: 0.0344, group: set-1}
  - {x: 0.1098, value: 1.10967, stat: 0.0317, group: set-1}
  - {x: 0.1278, value: 0.898209, stat: 0.02936, group: set-1}
  - {x: 0.1457, value: 0.823217, stat: 0.02732, group: set-1}
  - {x: 0.1637, value: 0.702273, stat: 0.02553, group: set-1}
  - {x: 0.1816, value: 0.717559, stat: 0.02396, group: set-1}
  - {x: 0.1996, value: 0.570477, stat: 0.02256, group: set-1}
  - {x: 0.2176, value: 0.496713, stat: 0.0213, group: set-1}
  - {x: 0.2355, value: 0.44677, stat: 0.02018, group: set-1}
  - {x: 0.2535, value: 0.394922, stat: 0.01916, group: set-1}
  - {x: 0.2714, value: 0.349963, stat: 0.01823, group: set-1}
  - {x: 0.2894, value: 0.328594, stat: 0.01737, group: set-1}
  - {x: 0.3073, value: 0.313808, stat: 0.01659, group: set-1}
  - {x: 0.3253, value: 0.275702, stat: 0.01586, group: set-1}
  - {x: 0.3433, value: 0.270572, stat: 0.01518, group: set-1}
  - {x: 0.3612, value: 0.232219, stat: 0.01455, group: set-1}
  - {x: 0.3792, value: 0.216509, stat: 0.01395, group: set-1}
  - {x: 0.3971, value: 0.219783, stat: 0.01339, group: set-1}
  - {x: 0.4151, value: 0.190437, stat: 0.01285, group: set-1}
  - {x: 0.4331, value: 0.162875, stat: 0.01234, group: set-1}
  - {x: 0.451, value: 0.15385, stat: 0.01185, group: set-1}
  - {x: 0.469, value: 0.150014, stat: 0.01138, group: set-1}
  - {x: 0.4869, value: 0.153814, stat: 0.01093, group: set-1}
  - {x: 0.5049, value: 0.119365, stat: 0.01049, group: set-1}
  - {x: 0.5229, value: 0.109978, stat: 0.01006, group: set-1}
  - {x: 0.5408, value: 0.113012, stat: 0.009644, group: set-1}
  - {x: 0.5588, value: 0.0865936, stat: 0.009236, group: set-1}
  - {x: 0.5767, value: 0.0841993, stat: 0.008837, group: set-1}
  - {x: 0.5947, value: 0.0866521, stat: 0.008443, group: set-1}
  - {x: 0.6127, value: 0.0767337, stat: 0.008053, group: set-1}
  - {x: 0.6306, value: 0.0660623, stat: 0.00767, group: set-1}
  - {x: 0.6486, value: 0.0638839, stat: 0.007287, group: set-1}
  - {x: 0.6665, value: 0.0334918, stat: 0.006909, group: set-1}
  - {x: 0.6845, value: 0.0540372, stat: 0.006529, group: set-1}
  - {x: 0.7024, value: 0.036159, stat: 0.006153, group: set-1}
  - {x: 0.7204, value: 0.0274119, stat: 0.005774, group: set-1}
  - {x: 0.7384, value: 0.0338333, stat: 0.005395, group: set-1}
  - {x: 0.7563, value: 0.0314844, stat: 0.005017, group: set-1}
  - {x: 0.7743, value: 0.0218181, stat: 0.004636, group: set-1}
  - {x: 0.7922, value: 0.0155392, stat: 0.004255, group: set-1}
  - {x: 0.8102, value: 0.0167496, stat: 0.003871, group: set-1}
  - {x: 0.8282, value: 0.0133098, stat: 0.003485, group: set-1}
  - {x: 0.8461, value: 0.0150327, stat: 0.0031, group: set-1}
  - {x: 0.8641, value: 0.0101944, stat: 0.002711, group: set-1}
  - {x: 0.882, value: 0.00645678, stat: 0.002325, group: set-1}
  - {x: 0.9, value: 0.00632377, stat: 0.001937, group: set-1}
expect:
  - {method: chi2, parameter: a4, value: 2.422, statistic: 58.5}
  - {method: gmm, parameter: a4, k: 1}

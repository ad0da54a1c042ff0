# The toy parton distribution of arXiv:2406.01664, with our own x grid and pseudo-data:
# the same two truths, errors 0.15 sqrt(g).
title: "Toy parton distribution, weak tension"
model: a0 * x**a1 * (1-x)**a2 * exp(a3*x) * (1 + x*exp(a4))**a5
parameters:
  a0: {fixed: 30}
  a1: {fixed: 0.5}
  a2: {fixed: 2.4}
  a3: {fixed: 4.3}
  a4: {start: 2}
  a5: {start: -2.5}
measurements:
  - {x: 0.02, value: 2.46715, stat: 0.2335, group: set-1}
  - {x: 0.038, value: 2.08044, stat: 0.2223, group: set-1}
  - {x: 0.0559, value: 1.77663, stat: 0.2046, group: set-1}
  - {x: 0.0739, value: 1.10254, stat: 0.1873, group: set-1}
  - {x: 0.0918, value: 1.62409, stat: 0.172, group: set-1}
  - {x: 0.1098, value: 1.29785, stat: 0.1585, group: set-1}
  - {x: 0.1278, value: 0.909743, stat: 0.1468, group: set-1}
  - {x: 0.1457, value: 0.935255, stat: 0.1366, group: set-1}
  - {x: 0.1637, value: 0.760272, stat: 0.1277, group: set-1}
  - {x: 0.1816, value: 0.571591, stat: 0.1198, group: set-1}
  - {x: 0.1996, value: 0.675653, stat: 0.1128, group: set-1}
  - {x: 0.2176, value: 0.47115, stat: 0.1065, group: set-1}
  - {x: 0.2355, value: 0.419268, stat: 0.1009, group: set-1}
  - {x: 0.2535, value: 0.33185, stat: 0.09578, group: set-1}
  - {x: 0.2714, value: 0.410664, stat: 0.09114, group: set-1}
  - {x: 0.2894, value: 0.326765, stat: 0.08687, group: set-1}
  - {x: 0.3073, value: 0.351044, stat: 0.08295, group: set-1}
  - {x: 0.3253, value: 0.231336, stat: 0.0793, group: set-1}
  - {x: 0.3433, value: 0.26566, stat: 0.0759, group: set-1}
  - {x: 0.3612, value: 0.170231, stat: 0.07273, group: set-1}
  - {x: 0.3792, value: 0.274854, stat: 0.06974, group: set-1}
  - {x: 0.3971, value: 0.21167, stat: 0.06693, group: set-1}
  - {x: 0.4151, value: 0.204668, stat: 0.06424, group: set-1}
  - {x: 0.4331, value: 0.19443, stat: 0.06168, group: set-1}
  - {x: 0.451, value: 0.0961291, stat: 0.05925, group: set-1}
  - {x: 0.469, value: 0.188418, stat: 0.05689, group: set-1}
  - {x: 0.4869, value: 0.245022, stat: 0.05463, group: set-1}
  - {x: 0.5049, value: 0.0362897, stat: 0.05243, group: set-1}
  - {x: 0.5229, value: 0.0254392, stat: 0.0503, group: set-1}
  - {x: 0.5408, value: 0.0307827, stat: 0.04822, group: set-1}
  - {x: 0.5588, value: 0.13364, stat: 0.04618, group: set-1}
  - {x: 0.5767, value: 0.0924652, stat: 0.04419, group: set-1}
  - {x: 0.5947, value: 0.124718, stat: 0.04221, group: set-1}
  - {x: 0.6127, value: 0.101152, stat: 0.04027, group: set-1}
  - {x: 0.6306, value: 0.0734358, stat: 0.03835, group: set-1}
  - {x: 0.6486, value: 0.0693512, stat: 0.03644, group: set-1}
  - {x: 0.6665, value: 0.0471681, stat: 0.03454, group: set-1}
  - {x: 0.6845, value: 0.0757244, stat: 0.03265, group: set-1}
  - {x: 0.7024, value: 0.00731361, stat: 0.03076, group: set-1}
  - {x: 0.7204, value: 0.0248675, stat: 0.02887, group: set-1}
  - {x: 0.7384, value: 0.0388964, stat: 0.02698, group: set-1}
  - {x: 0.7563, value: 0.0731674, stat: 0.02509, group: set-1}
  - {x: 0.7743, value: 0.00615977, stat: 0.02318, group: set-1}
  - {x: 0.7922, value: -0.00284308, stat: 0.02128, group: set-1}
  - {x: 0.8102, value: 0.00574883, stat: 0.01935, group: set-1}
  - {x: 0.8282, value: 0.0303784, stat: 0.01742, group: set-1}
  - {x: 0.8461, value: 0.00703276, stat: 0.0155, group: set-1}
  - {x: 0.8641, value: 0.0261263, stat: 0.01356, group: set-1}
  - {x: 0.882, value: -0.0157526, stat: 0.01162, group: set-1}
  - {x: 0.9, value: 0.0151025, stat: 0.009687, group: set-1}
  - {x: 0.02, value: 2.49265, stat: 0.2255, group: set-2}
  - {x: 0.038, value: 1.67422, stat: 0.2107, group: set-2}
  - {x: 0.0559, value: 1.66225, stat: 0.1917, group: set-2}
  - {x: 0.0739, value: 1.5594, stat: 0.1741, group: set-2}
  - {x: 0.0918, value: 1.13887, stat: 0.1591, group: set-2}
  - {x: 0.1098, value: 1.09589, stat: 0.1462, group: set-2}
  - {x: 0.1278, value: 1.13262, stat: 0.1351, group: set-2}
  - {x: 0.1457, value: 0.736704, stat: 0.1257, group: set-2}
  - {x: 0.1637, value: 0.580216, stat: 0.1175, group: set-2}
  - {x: 0.1816, value: 0.45545, stat: 0.1103, group: set-2}
  - {x: 0.1996, value: 0.547156, stat: 0.1039, group: set-2}
  - {x: 0.2176, value: 0.409551, stat: 0.09823, group: set-2}
  - {x: 0.2355, value: 0.369198, stat: 0.09318, group: set-2}
  - {x: 0.2535, value: 0.339426, stat: 0.08858, group: set-2}
  - {x: 0.2714, value: 0.37168, stat: 0.08443, group: set-2}
  - {x: 0.2894, value: 0.202817, stat: 0.08061, group: set-2}
  - {x: 0.3073, value: 0.146272, stat: 0.07711, group: set-2}
  - {x: 0.3253, value: 0.0626294, stat: 0.07385, group: set-2}
  - {x: 0.3433, value: 0.307734, stat: 0.07081, group: set-2}
  - {x: 0.3612, value: 0.210437, stat: 0.06798, group: set-2}
  - {x: 0.3792, value: 0.288198, stat: 0.06531, group: set-2}
  - {x: 0.3971, value: 0.174682, stat: 0.06279, group: set-2}
  - {x: 0.4151, value: 0.117258, stat: 0.06039, group: set-2}
  - {x: 0.4331, value: 0.177748, stat: 0.05809, group: set-2}
  - {x: 0.451, value: 0.134607, stat: 0.0559, group: set-2}
  - {x: 0.469, value: 0.0610964, stat: 0.05378, group: set-2}
  - {x: 0.4869, value: 0.0731826, stat: 0.05174, group: set-2}
  - {x: 0.5049, value: 0.197885, stat: 0.04975, group: set-2}
  - {x: 0.5229, value: 0.118503, stat: 0.0478, group: set-2}
  - {x: 0.5408, value: 0.11281, stat: 0.04591, group: set-2}
  - {x: 0.5588, value: 0.074052, stat: 0.04405, group: set-2}
  - {x: 0.5767, value: 0.050108, stat: 0.04222, group: set-2}
  - {x: 0.5947, value: 0.108593, stat: 0.04041, group: set-2}
  - {x: 0.6127, value: 0.0622064, stat: 0.03861, group: set-2}
  - {x: 0.6306, value: 0.0323313, stat: 0.03683, group: set-2}
  - {x: 0.6486, value: 0.049904, stat: 0.03505, group: set-2}
  - {x: 0.6665, value: 0.0190942, stat: 0.03329, group: set-2}
  - {x: 0.6845, value: 0.0501158, stat: 0.03151, group: set-2}
  - {x: 0.7024, value: 0.0728938, stat: 0.02974, group: set-2}
  - {x: 0.7204, value: 0.0113632, stat: 0.02795, group: set-2}
  - {x: 0.7384, value: 0.067787, stat: 0.02616, group: set-2}
  - {x: 0.7563, value: 0.0101155, stat: 0.02437, group: set-2}
  - {x: 0.7743, value: 0.0260557, stat: 0.02255, group: set-2}
  - {x: 0.7922, value: 0.00175655, stat: 0.02073, group: set-2}
  - {x: 0.8102, value: 0.011652, stat: 0.01888, group: set-2}
  - {x: 0.8282, value: 0.0136898, stat: 0.01703, group: set-2}
  - {x: 0.8461, value: 0.00362709, stat: 0.01517, group: set-2}
  - {x: 0.8641, value: -0.00149118, stat: 0.01328, group: set-2}
  - {x: 0.882, value: -0.00195127, stat: 0.01141, group: set-2}
  - {x: 0.9, value: -0.00378953, stat: 0.009519, group: set-2}
expect:
  - {method: chi2, parameter: a4, value: 2.453, statistic: 94.9}
  - {method: gmm, parameter: a4, k: 1}

# A linearised parton distribution, 3 x^-0.2 (1 - x)^3, with four directions and five data sets. Synthetic.
# The truth is pdf1 = 0.5, pdf2 = -0.8, pdf3 = 0.3, pdf4 = 0, except that the set "jets" was drawn with pdf3 = 2.3.
title: A toy global PDF fit
parameters:
  "pdf*": {constraint: {value: 0, error: 1}}
sources:
  lumi: group
  energy: full
measurements:
  - {group: dis, x: 0.01, value: 7.406, stat: 0.088, sys: {lumi: 0.11}, theory: 7.312, slopes: {pdf1: 0.292, pdf2: -0.253, pdf3: -0.00882, pdf4: 0.0678}}
  - {group: dis, x: 0.0154, value: 6.727, stat: 0.079, sys: {lumi: 0.099}, theory: 6.593, slopes: {pdf1: 0.264, pdf2: -0.185, pdf3: -0.0123, pdf4: 0.0753}}
  - {group: dis, x: 0.0239, value: 6.025, stat: 0.071, sys: {lumi: 0.088}, theory: 5.891, slopes: {pdf1: 0.236, pdf2: -0.127, pdf3: -0.0171, pdf4: 0.0824}}
  - {group: dis, x: 0.0368, value: 5.321, stat: 0.062, sys: {lumi: 0.078}, theory: 5.187, slopes: {pdf1: 0.207, pdf2: -0.0777, pdf3: -0.0234, pdf4: 0.0883}}
  - {group: dis, x: 0.0569, value: 4.498, stat: 0.054, sys: {lumi: 0.067}, theory: 4.465, slopes: {pdf1: 0.179, pdf2: -0.0378, pdf3: -0.0314, pdf4: 0.0912}}
  - {group: dis, x: 0.0879, value: 3.677, stat: 0.044, sys: {lumi: 0.056}, theory: 3.703, slopes: {pdf1: 0.148, pdf2: -0.00718, pdf3: -0.0409, pdf4: 0.0891}}
  - {group: dis, x: 0.136, value: 2.839, stat: 0.035, sys: {lumi: 0.043}, theory: 2.888, slopes: {pdf1: 0.116, pdf2: 0.0132, pdf3: -0.0505, pdf4: 0.0793}}
  - {group: dis, x: 0.21, value: 2.011, stat: 0.024, sys: {lumi: 0.03}, theory: 2.025, slopes: {pdf1: 0.081, pdf2: 0.0225, pdf3: -0.0572, pdf4: 0.0602}}
  - {group: dis, x: 0.324, value: 1.154, stat: 0.014, sys: {lumi: 0.017}, theory: 1.163, slopes: {pdf1: 0.0465, pdf2: 0.0205, pdf3: -0.0546, pdf4: 0.0341}}
  - {group: dis, x: 0.5, value: 0.4137, stat: 0.0052, sys: {lumi: 0.0065}, theory: 0.4308, slopes: {pdf1: 0.0172, pdf2: 0.0104, pdf3: -0.0358, pdf4: 0.0103}}
  - {group: charm, x: 0.005, value: 8.896, stat: 0.1, sys: {lumi: 0.13}, theory: 8.527, slopes: {pdf1: 0.341, pdf2: -0.383, pdf3: -0.00513, pdf4: 0.0564}}
  - {group: charm, x: 0.00697, value: 8.485, stat: 0.095, sys: {lumi: 0.12}, theory: 7.93, slopes: {pdf1: 0.317, pdf2: -0.317, pdf3: -0.00666, pdf4: 0.0617}}
  - {group: charm, x: 0.00973, value: 7.719, stat: 0.088, sys: {lumi: 0.11}, theory: 7.358, slopes: {pdf1: 0.294, pdf2: -0.257, pdf3: -0.00863, pdf4: 0.0673}}
  - {group: charm, x: 0.0136, value: 6.952, stat: 0.082, sys: {lumi: 0.1}, theory: 6.804, slopes: {pdf1: 0.272, pdf2: -0.204, pdf3: -0.0112, pdf4: 0.0731}}
  - {group: charm, x: 0.0189, value: 6.497, stat: 0.075, sys: {lumi: 0.094}, theory: 6.263, slopes: {pdf1: 0.251, pdf2: -0.156, pdf3: -0.0144, pdf4: 0.0787}}
  - {group: charm, x: 0.0264, value: 5.842, stat: 0.069, sys: {lumi: 0.086}, theory: 5.727, slopes: {pdf1: 0.229, pdf2: -0.114, pdf3: -0.0184, pdf4: 0.0839}}
  - {group: charm, x: 0.0368, value: 5.302, stat: 0.062, sys: {lumi: 0.078}, theory: 5.187, slopes: {pdf1: 0.207, pdf2: -0.0777, pdf3: -0.0234, pdf4: 0.0883}}
  - {group: charm, x: 0.0514, value: 4.726, stat: 0.056, sys: {lumi: 0.07}, theory: 4.637, slopes: {pdf1: 0.185, pdf2: -0.0463, pdf3: -0.0294, pdf4: 0.0909}}
  - {group: charm, x: 0.0717, value: 4.114, stat: 0.049, sys: {lumi: 0.061}, theory: 4.066, slopes: {pdf1: 0.163, pdf2: -0.0203, pdf3: -0.0363, pdf4: 0.0909}}
  - {group: charm, x: 0.1, value: 3.542, stat: 0.042, sys: {lumi: 0.052}, theory: 3.466, slopes: {pdf1: 0.139, pdf2: 0, pdf3: -0.0438, pdf4: 0.0871}}
  - {group: drell, x: 0.05, value: 4.752, stat: 0.056, sys: {lumi: 0.07}, theory: 4.683, slopes: {pdf1: 0.187, pdf2: -0.0487, pdf3: -0.0288, pdf4: 0.0908}}
  - {group: drell, x: 0.0659, value: 4.309, stat: 0.051, sys: {lumi: 0.063}, theory: 4.212, slopes: {pdf1: 0.168, pdf2: -0.0264, pdf3: -0.0345, pdf4: 0.0912}}
  - {group: drell, x: 0.0869, value: 3.812, stat: 0.045, sys: {lumi: 0.056}, theory: 3.724, slopes: {pdf1: 0.149, pdf2: -0.00787, pdf3: -0.0406, pdf4: 0.0893}}
  - {group: drell, x: 0.114, value: 3.181, stat: 0.039, sys: {lumi: 0.048}, theory: 3.214, slopes: {pdf1: 0.129, pdf2: 0.00651, pdf3: -0.0469, pdf4: 0.0842}}
  - {group: drell, x: 0.151, value: 2.685, stat: 0.032, sys: {lumi: 0.04}, theory: 2.681, slopes: {pdf1: 0.107, pdf2: 0.0165, pdf3: -0.0526, pdf4: 0.0755}}
  - {group: drell, x: 0.199, value: 2.104, stat: 0.026, sys: {lumi: 0.032}, theory: 2.131, slopes: {pdf1: 0.0852, pdf2: 0.022, pdf3: -0.0567, pdf4: 0.063}}
  - {group: drell, x: 0.262, value: 1.561, stat: 0.019, sys: {lumi: 0.024}, theory: 1.576, slopes: {pdf1: 0.063, pdf2: 0.0228, pdf3: -0.0575, pdf4: 0.0472}}
  - {group: drell, x: 0.345, value: 1.009, stat: 0.012, sys: {lumi: 0.016}, theory: 1.041, slopes: {pdf1: 0.0416, pdf2: 0.0194, pdf3: -0.0529, pdf4: 0.03}}
  - {group: drell, x: 0.455, value: 0.5538, stat: 0.0068, sys: {lumi: 0.0085}, theory: 0.5677, slopes: {pdf1: 0.0227, pdf2: 0.0129, pdf3: -0.0414, pdf4: 0.0145}}
  - {group: drell, x: 0.6, value: 0.2043, stat: 0.0026, sys: {lumi: 0.0032}, theory: 0.2127, slopes: {pdf1: 0.00851, pdf2: 0.00572, pdf3: -0.0234, pdf4: 0.00415}}
  - {group: jets, x: 0.1, value: 3.328, stat: 0.042, sys: {lumi: 0.052, energy: 0.0069}, theory: 3.466, slopes: {pdf1: 0.139, pdf2: 0, pdf3: -0.0438, pdf4: 0.0871}}
  - {group: jets, x: 0.124, value: 2.93, stat: 0.037, sys: {lumi: 0.046, energy: 0.0076}, theory: 3.06, slopes: {pdf1: 0.122, pdf2: 0.00992, pdf3: -0.0487, pdf4: 0.0821}}
  - {group: jets, x: 0.154, value: 2.472, stat: 0.032, sys: {lumi: 0.04, energy: 0.0081}, theory: 2.639, slopes: {pdf1: 0.106, pdf2: 0.0171, pdf3: -0.053, pdf4: 0.0747}}
  - {group: jets, x: 0.191, value: 2.027, stat: 0.027, sys: {lumi: 0.033, energy: 0.0085}, theory: 2.209, slopes: {pdf1: 0.0884, pdf2: 0.0215, pdf3: -0.0563, pdf4: 0.065}}
  - {group: jets, x: 0.237, value: 1.626, stat: 0.021, sys: {lumi: 0.027, energy: 0.0084}, theory: 1.773, slopes: {pdf1: 0.0709, pdf2: 0.023, pdf3: -0.0577, pdf4: 0.0532}}
  - {group: jets, x: 0.295, value: 1.177, stat: 0.016, sys: {lumi: 0.02, energy: 0.0079}, theory: 1.343, slopes: {pdf1: 0.0537, pdf2: 0.0218, pdf3: -0.0563, pdf4: 0.0399}}
  - {group: jets, x: 0.366, value: 0.8138, stat: 0.011, sys: {lumi: 0.014, energy: 0.0068}, theory: 0.9351, slopes: {pdf1: 0.0374, pdf2: 0.0182, pdf3: -0.0511, pdf4: 0.0265}}
  - {group: jets, x: 0.454, value: 0.4679, stat: 0.0069, sys: {lumi: 0.0086, energy: 0.0052}, theory: 0.571, slopes: {pdf1: 0.0228, pdf2: 0.013, pdf3: -0.0415, pdf4: 0.0146}}
  - {group: jets, x: 0.564, value: 0.2011, stat: 0.0033, sys: {lumi: 0.0042, energy: 0.0031}, theory: 0.279, slopes: {pdf1: 0.0112, pdf2: 0.00724, pdf3: -0.0278, pdf4: 0.0059}}
  - {group: jets, x: 0.7, value: 0.05566, stat: 0.001, sys: {lumi: 0.0013, energy: 0.0012}, theory: 0.08699, slopes: {pdf1: 0.00348, pdf2: 0.00254, pdf3: -0.0126, pdf4: 0.00128}}
  - {group: top, x: 0.15, value: 2.678, stat: 0.032, sys: {lumi: 0.04, energy: 0.0081}, theory: 2.693, slopes: {pdf1: 0.108, pdf2: 0.0164, pdf3: -0.0525, pdf4: 0.0758}}
  - {group: top, x: 0.177, value: 2.349, stat: 0.028, sys: {lumi: 0.036, energy: 0.0084}, theory: 2.37, slopes: {pdf1: 0.0948, pdf2: 0.0202, pdf3: -0.0552, pdf4: 0.0689}}
  - {group: top, x: 0.208, value: 1.967, stat: 0.025, sys: {lumi: 0.031, energy: 0.0085}, theory: 2.042, slopes: {pdf1: 0.0817, pdf2: 0.0224, pdf3: -0.0571, pdf4: 0.0607}}
  - {group: top, x: 0.245, value: 1.68, stat: 0.021, sys: {lumi: 0.026, energy: 0.0084}, theory: 1.714, slopes: {pdf1: 0.0686, pdf2: 0.023, pdf3: -0.0577, pdf4: 0.0514}}
  - {group: top, x: 0.288, value: 1.355, stat: 0.017, sys: {lumi: 0.021, energy: 0.008}, theory: 1.39, slopes: {pdf1: 0.0556, pdf2: 0.022, pdf3: -0.0566, pdf4: 0.0414}}
  - {group: top, x: 0.339, value: 1.06, stat: 0.013, sys: {lumi: 0.016, energy: 0.0073}, theory: 1.077, slopes: {pdf1: 0.0431, pdf2: 0.0197, pdf3: -0.0535, pdf4: 0.0312}}
  - {group: top, x: 0.399, value: 0.7462, stat: 0.0094, sys: {lumi: 0.012, energy: 0.0063}, theory: 0.7839, slopes: {pdf1: 0.0314, pdf2: 0.0163, pdf3: -0.0478, pdf4: 0.0215}}
  - {group: top, x: 0.469, value: 0.5048, stat: 0.0063, sys: {lumi: 0.0078, energy: 0.0049}, theory: 0.5218, slopes: {pdf1: 0.0209, pdf2: 0.0121, pdf3: -0.0397, pdf4: 0.0131}}
  - {group: top, x: 0.552, value: 0.2838, stat: 0.0036, sys: {lumi: 0.0045, energy: 0.0033}, theory: 0.3032, slopes: {pdf1: 0.0121, pdf2: 0.00777, pdf3: -0.0292, pdf4: 0.00657}}
  - {group: top, x: 0.65, value: 0.1308, stat: 0.0017, sys: {lumi: 0.0021, energy: 0.0018}, theory: 0.1402, slopes: {pdf1: 0.00561, pdf2: 0.00394, pdf3: -0.0177, pdf4: 0.00241}}
expect:
  - {method: chi2, parameter: pdf3, value: 0.94, error: 0.16, dof: 50}
  - {method: gmm, parameter: pdf3, k: 2}

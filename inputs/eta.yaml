# The constrained fit of the eta meson's decays. The measurements and the expected results are those of
# F. Takahashi et al. (Particle Data Group), Int. J. Mod. Phys. A 41, 2630011 (2026), CC BY 4.0.
# B_ are branching fractions, with g for a photon and 3pi for pi+ pi- pi0. The total width is in keV.
title: Decays of the η
derived:
  neutral: B_2g + B_3pi0 + B_pi02g
relations:
  - neutral + B_3pi + B_pipig + B_eeg + B_mumug + B_pipiee = 1
measurements:
  - {name: Babusci 2013A, measures: width*B_2g, value: 0.52, stat: 0.02, sys: 0.013}
  - {name: Baru 1990, measures: width*B_2g, value: 0.51, stat: 0.12, sys: 0.05}
  - {name: Roe 1990, measures: width*B_2g, value: 0.49, stat: 0.01, sys: 0.048}
  - {name: Williams 1988, measures: width*B_2g, value: 0.514, stat: 0.017, sys: 0.035}
  - {name: Bartel 1985E, measures: width*B_2g, value: 0.53, stat: 0.04, sys: 0.04}
  - {name: Nefkens 2014, measures: 1000*width*B_pi02g, value: 0.33, stat: 0.03}
  - {name: Basile 1971D, measures: neutral, value: 0.705, stat: 0.008}
  - {name: Ablikim 2021AM, measures: B_2g, value: 0.3986, stat: 0.0004, sys: 0.0099}
  - {name: Abegg 1996, measures: B_2g, value: 0.3949, stat: 0.0017, sys: 0.003}
  - {name: Buttram 1970, measures: B_2g/neutral, value: 0.535, stat: 0.018}
  - {name: Buniatov 1967, measures: B_2g/neutral, value: 0.59, stat: 0.033}
  - {name: Ablikim 2021AM, measures: B_3pi0, value: 0.3196, stat: 0.0007, sys: 0.0084}
  - {name: Buttram 1970, measures: B_3pi0/neutral, value: 0.439, stat: 0.024}
  - {name: Lopez 2007, measures: B_3pi0/B_2g, value: 0.884, stat: 0.022, sys: 0.019}
  - {name: Akhmetshin 2005, measures: B_3pi0/B_2g, value: 0.817, stat: 0.012, sys: 0.032}
  - {name: Achasov 2000D, measures: B_3pi0/B_2g, value: 0.826, stat: 0.024}
  - {name: Krusche 1995D, measures: B_3pi0/B_2g, value: 0.832, stat: 0.005, sys: 0.012}
  - {name: Amsler 1993, measures: B_3pi0/B_2g, value: 0.841, stat: 0.034}
  - {name: Alde 1984, measures: B_3pi0/B_2g, value: 0.822, stat: 0.009}
  - {name: Prakhov 2008, measures: B_pi02g, value: 0.000221, stat: 2.4e-05, sys: 4.7e-05}
  - {name: Alde 1984, measures: B_pi02g/B_2g, value: 0.0018, stat: 0.0004}
  - {name: Ablikim 2021AM, measures: B_3pi, value: 0.2304, stat: 0.0003, sys: 0.0054}
  - {name: Kendall 1974, measures: neutral/B_3pi, value: 2.54, stat: 1.89}
  - {name: Aguilar-Benitez 1972B, measures: neutral/B_3pi, value: 3.4, stat: 1.1}
  - {name: Bloodworth 1972B, measures: neutral/B_3pi, value: 2.83, stat: 0.8}
  - {name: Flatte 1967B, measures: neutral/B_3pi, value: 3.6, stat: 0.6}
  - {name: Alff-Steinberger 1966, measures: neutral/B_3pi, value: 2.89, stat: 0.56}
  - {name: Kraemer 1964, measures: neutral/B_3pi, value: 3.6, stat: 0.8}
  - {name: Pauli 1964, measures: neutral/B_3pi, value: 3.8, stat: 1.1}
  - {name: Lopez 2007, measures: B_2g/B_3pi, value: 1.704, stat: 0.032, sys: 0.026}
  - {name: Ablikim 2006E, measures: B_2g/B_3pi, value: 1.61, stat: 0.14}
  - {name: Amsler 1995, measures: B_2g/B_3pi, value: 1.78, stat: 0.1, sys: 0.13}
  - {name: Baglin 1969, measures: B_2g/B_3pi, value: 1.72, stat: 0.25}
  - {name: Foster 1965, measures: B_2g/B_3pi, value: 1.61, stat: 0.39}
  - {name: Achasov 2006A, measures: B_3pi0/B_3pi, value: 1.46, stat: 0.03, sys: 0.09}
  - {name: Akhmetshin 2001B, measures: B_3pi0/B_3pi, value: 1.52, stat: 0.04, sys: 0.08}
  - {name: Amsler 1995, measures: B_3pi0/B_3pi, value: 1.44, stat: 0.09, sys: 0.1}
  - {name: Baglin 1969, measures: B_3pi0/B_3pi, value: 1.5, stat: +0.15 -0.29}
  - {name: Bullock 1968, measures: B_3pi0/B_3pi, value: 1.47, stat: +0.2 -0.17}
  - {name: Achasov 2000D, measures: B_3pi/(B_2g+B_3pi0), value: 0.304, stat: 0.012}
  - {name: Ablikim 2021AM, measures: B_pipig, value: 0.0438, stat: 0.0002, sys: 0.001}
  - {name: Babusci 2013, measures: B_pipig/B_3pi, value: 0.1856, stat: 0.0005, sys: 0.0028}
  - {name: Lopez 2007, measures: B_pipig/B_3pi, value: 0.175, stat: 0.007, sys: 0.006}
  - {name: Ablikim 2025CL, measures: B_eeg, value: 0.00679, stat: 5e-05, sys: 0.00036}
  - {name: Ablikim 2024M, measures: B_eeg, value: 0.00707, stat: 5e-05, sys: 0.00023}
  - {name: Berghauser 2011, measures: B_eeg, value: 0.0066, stat: 0.0004, sys: 0.0004}
  - {name: Berlowski 2008, measures: B_eeg, value: 0.0078, stat: 0.0005, sys: 0.0008}
  - {name: Achasov 2001B, measures: B_eeg, value: 0.00515, stat: 0.00062, sys: 0.00074}
  - {name: Akhmetshin 2001, measures: B_eeg, value: 0.0071, stat: 0.00064, sys: 0.00046}
  - {name: Lopez 2007, measures: B_eeg/B_pipig, value: 0.237, stat: 0.021, sys: 0.015}
  - {name: Jane 1975B, measures: B_eeg/B_3pi, value: 0.021, stat: 0.005}
  - {name: Baltay 1967B, measures: neutral/(B_3pi+B_pipig+B_eeg), value: 2.64, stat: 0.23}
  - {name: Kendall 1974, measures: B_2g/(B_3pi+B_pipig+B_eeg), value: 1.51, stat: 0.93}
  - {name: Crawford 1963, measures: B_2g/(B_3pi+B_pipig+B_eeg), value: 0.99, stat: 0.48}
  - {name: Ablikim 2025CL, measures: B_mumug, value: 0.000297, stat: 1.2e-05, sys: 7e-06}
  - {name: Dzhelyadin 1980, measures: B_mumug, value: 0.00031, stat: 4e-05}
  - {name: Ablikim 2025AV, measures: B_pipiee, value: 0.000307, stat: 1.2e-05, sys: 1.9e-05}
  - {name: Ambrosino 2009B, measures: B_pipiee, value: 0.000268, stat: 9e-06, sys: 7e-06}
expect:
  - {method: pdg, parameter: B_2g, value: 0.39361, error: 0.00184, within: 2e-05}
  - {method: pdg, parameter: B_3pi0, value: 0.32564, error: 0.00209, within: 2e-05}
  - {method: pdg, parameter: B_3pi, value: 0.2302, error: 0.00254, within: 3e-05}
  - {method: pdg, parameter: width, value: 1.3078, error: 0.0452, within: 0.0005}

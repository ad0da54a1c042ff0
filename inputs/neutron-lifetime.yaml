# The neutron lifetime, from F. Takahashi et al. (Particle Data Group), Int. J. Mod. Phys. A 41, 2630011 (2026).
# CC BY 4.0; reformatted from the listing S017T. The PDG averages the eight trap results and leaves out the beam one.
# r = 0.2 is an illustration, not the experiments' own statement. The expected figures are the PDG's.
title: Neutron lifetime
unit: s
r: 0.2
measurements:
  - {name: Musedinovic 2025, value: 877.82, stat: 0.22, sys: {plus: 0.20, minus: 0.17}, group: magnetic trap}
  - {name: Ezhov 2018, value: 878.3, stat: 1.6, sys: 1.0, group: magnetic trap}
  - {name: Pattie 2018, value: 877.7, stat: 0.7, sys: {plus: 0.4, minus: 0.2}, group: magnetic trap}
  - {name: Serebrov 2018, value: 881.5, stat: 0.7, sys: 0.6, group: material trap}
  - {name: Arzumanov 2015, value: 880.2, error: 1.2, group: material trap}
  - {name: Steyerl 2012, value: 882.5, stat: 1.4, sys: 1.5, group: material trap}
  - {name: Pichlmaier 2010, value: 880.7, stat: 1.3, sys: 1.2, group: material trap}
  - {name: Serebrov 2005, value: 878.5, stat: 0.7, sys: 0.3, group: material trap}
  - {name: Yue 2013, value: 887.7, stat: 1.2, sys: 1.9, group: beam, exclude: true}
expect:
  - {method: pdg, value: 878.347, plus: 0.436, minus: 0.413, scale_factor: 1.812}

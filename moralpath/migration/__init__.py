"""Upgrades what earlier releases stored: their stores, bundles and output folders."""

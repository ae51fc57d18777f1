"""Listings: text files that name images and their labels."""

from capsx.data.listing.entries import ListingOptions
from capsx.data.listing.reading import listings_per_split, read_listing

__all__ = ["ListingOptions", "listings_per_split", "read_listing"]

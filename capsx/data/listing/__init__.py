"""Listings: text files that name images and their labels."""

from capsx.data.listing.entries import ListingOptions
from capsx.data.listing.per_split import listings_per_split
from capsx.data.listing.reading import read_listing

__all__ = ["ListingOptions", "listings_per_split", "read_listing"]

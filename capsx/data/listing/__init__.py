"""Listings: tables, as text or in workbooks, that name images and their labels."""

from capsx.data.listing.entries import ListingOptions
from capsx.data.listing.reading import listings_per_split, read_listing
from capsx.data.listing.recognising import images_named, is_listing

__all__ = ["ListingOptions", "images_named", "is_listing", "listings_per_split", "read_listing"]

"""What a model's routing does, with its ablation, parse trees and reconstructions."""

"""What MONAI's Ignite engines and handlers lack, and the closed-form fits beside them."""

"""What an edit gained and what it cost."""

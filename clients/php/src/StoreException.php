<?php

declare(strict_types=1);

namespace Binsweep;

use RuntimeException;

/**
 * Why the store cannot be used. It ends in a warning, and never reaches the application.
 *
 * @internal
 */
final class StoreException extends RuntimeException
{
}

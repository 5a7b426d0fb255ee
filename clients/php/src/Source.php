<?php

declare(strict_types=1);

namespace Binsweep;

/** The database that a load must read. */
enum Source: string
{
    case Primary = 'primary';
    case Replica = 'replica';
}

<?php

declare(strict_types=1);

namespace Binsweep\Laravel;

use Illuminate\Cache\TagSet;
use Illuminate\Contracts\Cache\Store;

/**
 * Tags with the ids that they had when this object was made.
 *
 * @internal
 */
final class PinnedTagSet extends TagSet
{
    private readonly string $ids;

    public function __construct(Store $store, TagSet $tags)
    {
        parent::__construct($store, $tags->getNames());
        $this->ids = $tags->getNamespace();
    }

    public function getNamespace(): string
    {
        return $this->ids;
    }
}
